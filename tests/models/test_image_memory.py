from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from PIL import Image

from harness.samples import saved
from kshot.models.errors import InputError
from kshot.models.modalities import image_files


def test_an_image_waits_while_others_fill_the_pixel_budget_and_a_smaller_one_passes():
    large, small = (saved(Image.new("L", (side, side))) for side in (100, 10))
    with ThreadPoolExecutor() as pool:
        with image_files.reserve_pixels(image_files.MAX_OPEN_PIXELS - 1000):
            waiting = pool.submit(image_files.check, large)
            pool.submit(image_files.check, small).result(10)
            assert not wait([waiting], 0.1).done
        waiting.result(10)


def test_a_damaged_image_gives_its_pixels_back():
    with pytest.raises(InputError):
        image_files.check(saved(Image.effect_noise((100, 100), 50))[:-500])
    assert image_files._open_pixels == 0
