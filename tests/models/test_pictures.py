import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageDraw

from harness.samples import saved, shape
from kshot.models.encoders import build_encoder
from kshot.models.modalities import image_files

PLAIN = shape("disc", 0, (128, 96))
GREY = PLAIN.convert("L")
INK = GREY.point(lambda value: 255 * (value > 128))


def transparent(mode):
    pixels = np.array(PLAIN.convert("RGBA"))
    pixels[pixels[..., 1] == 255] = 0  # Black, but see-through.
    image = Image.fromarray(pixels)
    return image if mode == "RGBA" else image.quantize()


def turned_by_a_phone():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PLAIN.rotate(90, expand=True), "JPEG", exif=exif, quality=95)


FILES = {
    "EXIF orientation 6": (turned_by_a_phone(), PLAIN),
    "16-bit grey": (saved(Image.fromarray(np.array(GREY).astype(np.uint16) * 257)), GREY),
    "1-bit": (saved(INK.convert("1")), INK),
    "CMYK": (saved(PLAIN.convert("CMYK"), "JPEG", quality=95), PLAIN),
    "alpha": (saved(transparent("RGBA")), PLAIN),
    "palette with transparency": (saved(transparent("P")), PLAIN),
    **{
        name: (saved(PLAIN, name), PLAIN) for name in ("WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
    },
}


def decoded(content, auto_contrast=True, side=32):
    return image_files.decode(content, [side], Image.Resampling.BICUBIC, auto_contrast)[0] * 1.0


@pytest.mark.parametrize("auto_contrast", [False, True])
@pytest.mark.parametrize("case", FILES)
def test_an_image_reads_as_its_plain_rgb_form(case, auto_contrast):
    content, plain = FILES[case]
    assert np.abs(decoded(content, auto_contrast) - decoded(saved(plain.convert("RGB")))).mean() < 2


def scene(seed=0):
    """Return values [32, 32] in 0..1: a bright square on a gradient, with noise."""
    values = np.linspace(0, 0.4, 32) + np.random.default_rng(seed).uniform(0, 0.1, (32, 32))
    values[8:20, 8:20] += 0.5
    return values


def as_tiff(values, dtype, **options):
    return saved(Image.fromarray(values.astype(dtype)), "TIFF", **options)


def as_16_bit_colour_png(values):
    """Pillow can't write one."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def assert_shows(pixels, values):
    assert np.corrcoef(pixels.flatten(), values.flatten())[0, 1] > 0.99
    assert np.ptp(pixels) > 55


@pytest.mark.parametrize(
    ("dtype", "lowest", "highest"),
    [("u2", 0, 65535), (">u2", 0, 65535), ("i4", -1e9, 1e9), ("f4", -1e6, 1e6)],
)
def test_the_content_is_seen_in_any_range_of_values(dtype, lowest, highest):
    rng = np.random.default_rng(0)
    for seed in range(30):
        span = np.exp(rng.uniform(np.log(50), np.log(highest)))
        start = rng.uniform(lowest, highest - span) * rng.choice([0, 0.01, 1])
        unit = rng.choice([1, 1e-12]) if dtype == "f4" else 1
        content = as_tiff((start + span * scene(seed)) * unit, dtype)
        assert_shows(decoded(content)[..., 0], scene(seed))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_each_bit_depth_reads_as_its_8_bit_form_in_grey_and_in_colour(bits):
    colour = np.stack([scene(), scene().T, 1 - scene()], 2)
    values = (colour * (2**bits - 1)).round()
    opaque = np.dstack([values, np.full((32, 32), 65535)])
    assert np.abs(decoded(as_tiff(values[..., 0], "u2")) - 255 * colour[..., :1]).max() < 1.1
    for channels in (values, opaque):
        assert np.abs(decoded(as_16_bit_colour_png(channels)) - 255 * colour).max() < 1.1


def test_a_dim_8_bit_image_reads_the_same_when_it_is_widened():
    levels = (100 + 20 * scene()).round()
    for content in (as_tiff(levels * 257, "u2"), as_tiff(levels / 255, "f4")):
        assert (decoded(content)[..., 0] == levels).all()


@pytest.mark.parametrize("no_data", [np.nan, np.inf, -9999, 0, 3e38])
def test_missing_values_and_a_hot_pixel_hide_nothing(no_data):
    kelvin = 293 + 25 * scene()
    kelvin[24:], kelvin[-1, -1] = no_data, 5000
    assert_shows(decoded(as_tiff(kelvin, "f4"))[:24, :, 0], scene()[:24])


@pytest.mark.parametrize("value", [0, 0.3, -5, 1e30, np.nan])
def test_a_constant_float_image_is_blank(value):
    assert np.ptp(decoded(as_tiff(np.full((9, 9), value), "f4"))) == 0


def test_an_image_of_many_strips_has_no_seams():
    values = np.kron(scene(), np.ones((24, 24)))
    assert_shows(decoded(as_tiff(7400 + 150 * values, "u2"), side=768)[..., 0], values)


def drawing(fill, outline=None, background=(0, 0, 0, 0)):
    image = Image.new("RGBA", (96, 96), background)
    ImageDraw.Draw(image).ellipse((20, 20, 70, 70), fill, outline, 3)
    return image


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("fill", "outline", "background"),
    [
        ("white", None, "black"),
        ("#ddd", None, "black"),
        (None, "white", "black"),
        ("black", None, "white"),
        ("white", "black", "white"),
        ("grey", "white", "white"),
    ],
)
def test_only_what_would_vanish_on_white_is_put_on_black(fill, outline, background, mode):
    read = decoded(saved(drawing(fill, outline).convert(mode)))
    assert np.abs(read - decoded(saved(drawing(fill, outline, background)))).max() < 3


def test_an_alpha_channel_that_hides_everything_is_ignored():
    hidden = PLAIN.convert("RGBA")
    hidden.putalpha(0)
    assert (decoded(saved(hidden)) == decoded(saved(PLAIN))).all()


def test_an_older_card_keeps_its_decoding_and_the_key_of_its_stored_embeddings():
    spec = {
        "name": "vision",
        "model": "facebook/dinov2-small",
        "revision": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "views": ["first:12", "centre:12", "subject:12", "centre:8", "mean:7"],
    }
    older, newer = build_encoder(spec), build_encoder(spec | {"auto_contrast": True})
    assert older.key == "cab773302faa4f9f" != newer.key
    for content in (saved(drawing("white")), as_tiff(293 + 25 * scene(), "f4")):
        assert np.ptp(older.prepare(content)) == 0 < np.ptp(newer.prepare(content))
