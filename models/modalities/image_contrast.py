"""Making an image's content visible in 8-bit RGB, whatever its range of values or transparency."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
"""These values stand for white in floats, and in the bit depths that cameras and scanners have."""
MIN_RANGE = 0.25
"""An image whose values cover less than this share of black to white is stretched."""
OUTLIER_PERCENT = 0.5
MARGIN = 0.1
"""A stretched range is widened by this share at both ends, so that outliers stand out."""
SAMPLE_SIDE = 256
STRIP_PIXELS = 2**18
LIGHT = 200
"""A pixel is hard to see on white if all its channels are at least this bright."""

Values = NDArray[np.float64]


def display_range(sample: Values) -> tuple[float, float]:
    """Return the values to show as black and white, given a sample of an image's values.

    The lowest and the highest value are left out if possible, since they often mean "no data".
    """
    values = sample[np.isfinite(sample)]
    if not values.size:
        return 0, 1
    inner = values[(values > values.min()) & (values < values.max())]
    percents = [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT]
    low, high = np.percentile(inner, percents) if inner.size else (0, 0)
    if low == high:
        low, high = values.min(), values.max()
    for white in (WHITES[0], WHITES[-1]):
        levels = values * (255 / white)
        if np.allclose(levels, levels.round().clip(0, 255), rtol=1e-6, atol=0):
            return 0, white  # It is an 8-bit image in a wider type.
    white = next((white for white in WHITES if white >= high), WHITES[-1])
    if low == high or (low >= 0 and high <= white and high - low >= MIN_RANGE * white):
        return 0, white
    return low - MARGIN * (high - low), high + MARGIN * (high - low)


def to_8_bits(image: Image.Image, low_bytes: Image.Image | None = None) -> Image.Image:
    """Map the `display_range` of a 16-bit, integer or float image to 0..255.

    A 16-bit colour image comes as two 8-bit ones. Strips keep the memory that it needs small.
    """

    def read(part: Callable[[Image.Image], Image.Image]) -> Values:
        with np.errstate(invalid="ignore"):  # A file can hold signalling NaNs.
            values = np.asarray(part(image), np.float64)
        return (
            values if low_bytes is None else (256 * values + np.asarray(part(low_bytes)))[..., :3]
        )

    size = min(image.width, SAMPLE_SIDE), min(image.height, SAMPLE_SIDE)
    black, white = display_range(read(lambda each: each.resize(size, Image.Resampling.NEAREST)))
    result = Image.new("L" if low_bytes is None else "RGB", image.size)
    width = min(image.width, STRIP_PIXELS)
    height = STRIP_PIXELS // width
    for top in range(0, image.height, height):
        for left in range(0, image.width, width):
            box = left, top, min(left + width, image.width), min(top + height, image.height)
            values = read(lambda each: each.crop(box))  # noqa: B023 (it is called at once)
            levels = np.nan_to_num((values - black) * (255 / (white - black))).clip(0, 255)
            if low_bytes is None:
                levels[values == image.info.get("transparency")] = 255
            result.paste(Image.fromarray(levels.round().astype(np.uint8)), box)
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    return result


def background_for(image: Image.Image) -> str:
    """Return black for an RGBA image that is mostly light, also along its outline, else white."""
    small = image.resize((SAMPLE_SIDE, SAMPLE_SIDE), Image.Resampling.BOX)
    alpha = small.getchannel("A")
    opacity = np.asarray(alpha, np.float32)
    outline = (opacity - np.asarray(alpha.filter(ImageFilter.MinFilter(3)))) * opacity
    light = np.asarray(small)[..., :3].min(2) >= LIGHT
    vanishes = all(weight[light].sum() > weight.sum() / 2 for weight in (opacity, outline))
    return "black" if vanishes else "white"
