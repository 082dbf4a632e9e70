import numpy as np
import pytest
from PIL import Image

from harness.samples import saved, shape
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


@pytest.mark.parametrize("case", FILES)
def test_an_image_reads_as_its_plain_rgb_form(case):
    content, plain = FILES[case]
    read, expected = (
        image_files.decode(c, 32, Image.Resampling.BICUBIC)
        for c in (content, saved(plain.convert("RGB")))
    )
    assert np.abs(read.astype(int) - expected).mean() < 2
