import base64
import textwrap
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness.samples import saved
from kshot.models.errors import InputError
from kshot.models.modalities import MODALITIES, binary, image_files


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


def test_compositing_in_strips_gives_the_pixels_of_compositing_at_once(monkeypatch):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (23, 10, 4), np.uint8))
    whole = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    monkeypatch.setattr(image_files, "STRIP_PIXELS", 40)
    assert image_files.composite(image, "white").tobytes() == whole.tobytes()


@given(st.binary(max_size=40), st.booleans())
def test_base64_is_decoded_alike_wherever_its_blocks_end(monkeypatch, content, padded):
    monkeypatch.setattr(binary, "DECODE_CHARACTERS", 5)
    text = base64.urlsafe_b64encode(content).decode()
    text = "data:image/png;base64," + "\r\n".join(textwrap.wrap(text, 7, break_on_hyphens=False))
    assert MODALITIES["image"].from_json(text if padded else text.rstrip("=\r\n")) == content
