"""Image files to upright RGB pixels."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from kshot.models.errors import InputError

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
    """The image with only its header read. Whatever goes wrong is the image's fault."""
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


def flatten(image: Image.Image) -> Image.Image:
    """8-bit RGB, with transparency over white."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        grey = (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
        grey[values == image.info.get("transparency")] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        white_page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white_page, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def decode(content: bytes, side: int, resample: Image.Resampling) -> NDArray[np.uint8]:
    """[side, side, 3]. The image is squeezed into the square, so nothing is cropped away."""
    with opened(content) as image:
        image.draft(None, (2 * side, 2 * side))
        ImageOps.exif_transpose(image, in_place=True)
        return np.array(flatten(image).resize((side, side), resample, reducing_gap=3.0))


def check(content: bytes) -> None:
    """Raise what `decode` would. A JPEG is read at its smallest size."""
    with opened(content) as image:
        image.draft(None, (1, 1))
        image.load()
