"""Decoding image files into upright RGB pixels, in bounded memory."""

import io
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from kshot.models.errors import InputError
from kshot.models.modalities.image_contrast import STRIP_PIXELS, background_for, to_8_bits

try:
    import pillow_heif
except ImportError:  # A bare training machine has no HEIC files to read.
    pass
else:
    pillow_heif.register_heif_opener(thumbnails=False)

Image.init()
FORMATS = tuple(
    name
    for name in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
    if name in Image.OPEN
)
SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS}
MAX_PIXELS = 80_000_000
BYTES_PER_COST = 200_000
"""Decoding this much of a file takes about as long as encoding a sentence."""
MAX_OPEN_PIXELS = 100_000_000
"""A process decodes at most this many pixels at once. Each needs up to 16 bytes."""
DEEP_COLOUR_FORMATS = ("PNG", "TIFF")
SWAPPED_LAYOUTS = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA", "RGBX")
    for order, other in (("B", "L"), ("L", "B"), ("N", "B" if sys.byteorder == "little" else "L"))
}
"""These are Pillow's raw modes for 16-bit colour, each with that of the other byte order."""

_open_pixels = 0
_pixels_freed = threading.Condition()


@contextmanager
def reserve_pixels(count: int) -> Iterator[None]:
    """Wait until `count` more pixels fit beside those that other threads are decoding."""
    global _open_pixels
    with _pixels_freed:
        _pixels_freed.wait_for(lambda: _open_pixels + count <= MAX_OPEN_PIXELS)
        _open_pixels += count
    try:
        yield
    finally:
        with _pixels_freed:
            _open_pixels -= count
            _pixels_freed.notify_all()


@contextmanager
def opened(content: bytes) -> Iterator[Image.Image]:
    """Yield the image with only its header read. Errors in the block become `InputError`s."""
    too_large = InputError(f"the image has more than {MAX_PIXELS:,} pixels", "image")
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            with reserve_pixels(image.width * image.height):
                yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"not an image in one of {', '.join(FORMATS)}", "image") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError):
        raise InputError("the image is damaged or cut short", "image") from None


def read_low_bytes(content: bytes) -> Image.Image | None:
    """Return the low bytes of a 16-bit colour image, or `None` for any other image.

    Pillow reads only the high bytes, so it is told that the file has the other byte order.
    """
    image = Image.open(io.BytesIO(content), formats=FORMATS)
    tiles = []
    for tile in image.tile:
        layout, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if layout not in SWAPPED_LAYOUTS:
            return None
        swapped = SWAPPED_LAYOUTS[layout]
        tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    if not tiles:
        return None
    image.tile = tiles
    ImageOps.exif_transpose(image, in_place=True)
    return image


def to_fixed_8_bits(image: Image.Image) -> Image.Image:
    """Map 0..65535, or for floats 0..1 or 0..255, to 8-bit grey."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
    grey = (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
    grey[values == image.info.get("transparency")] = 255
    return Image.fromarray(grey)


def composite(image: Image.Image, colour: str) -> Image.Image:
    """Return an RGBA image over `colour`, as RGB. Strips keep memory and the GIL available."""
    result, rows = Image.new("RGB", image.size, None), max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        strip = Image.alpha_composite(Image.new("RGBA", strip.size, colour), strip)
        result.paste(strip.convert("RGB"), (0, top))
    return result


def to_rgb(image: Image.Image, auto_contrast: bool) -> Image.Image:
    """Put an 8-bit image on a background, if it needs one."""
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        # An image without any visible pixel most likely has an alpha channel that was never set.
        if not auto_contrast or image.getbbox():
            colour = background_for(image) if auto_contrast else "white"
            return composite(image, colour)
    return image if image.mode == "RGB" else image.convert("RGB")


def decode(
    content: bytes, sides: Sequence[int], resample: Image.Resampling, auto_contrast: bool
) -> list[NDArray[np.uint8]]:
    """Return pixels [side, side, 3] for each side. The image is squeezed, and never cropped.

    Without `auto_contrast`, which older initializations lack, the range of values is fixed and
    the background is always white.
    """
    with opened(content) as image:
        image.draft(None, (2 * max(sides), 2 * max(sides)))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            image = to_8_bits(image) if auto_contrast else to_fixed_8_bits(image)
        elif auto_contrast and image.format in DEEP_COLOUR_FORMATS:
            low_bytes = read_low_bytes(content)
            image = to_8_bits(image, low_bytes) if low_bytes else image
            del low_bytes
        image = to_rgb(image, auto_contrast)
        return [np.array(image.resize((side, side), resample, reducing_gap=3.0)) for side in sides]


def check(content: bytes) -> None:
    """Raise the error that `decode` would. A JPEG is read at its smallest size."""
    with opened(content) as image:
        image.draft(None, (1, 1))
        image.load()
