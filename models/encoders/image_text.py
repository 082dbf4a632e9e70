"""The encoder of images and of their labels' names, on SigLIP (Zhai et al. 2023) and DINOv2."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.devices import fastest_dtype
from kshot.models.encoders.forward.siglip import SiglipImageTower
from kshot.models.encoders.pretrained import checked, read_json, read_transformer
from kshot.models.encoders.text import label_words
from kshot.models.encoders.vision import (
    MAX_FORWARD_ERROR,
    RESAMPLE,
    VisionEncoder,
    batches,
    check_pattern,
)
from kshot.models.examples import Input, Json, Label
from kshot.models.modalities import image_files

SIGLIP_COST = 80
"""SigLIP's image tower takes up to five times as long as DINOv2-small."""
SYMBOL = r"\d{1,3}|[A-Za-z]"
"""Such a label means nothing for a text, but an image can show it."""


class Siglip:
    """Both towers. It has no `layers`, so adapters and low-rank updates leave it alone."""

    layers = ()

    def __init__(self, folder: Path, device: torch.device) -> None:
        from transformers import PreTrainedTokenizerFast

        source, dtype = read_transformer(folder, device), fastest_dtype(device)
        tower = source.vision_model

        def plain(pixels: Tensor) -> Any:
            return tower(pixels.permute(0, 3, 1, 2)).pooler_output

        pixels = check_pattern(tower.config.image_size, device)
        fast = checked(
            lambda: SiglipImageTower(tower, dtype),
            lambda model: model(pixels),
            plain(pixels),
            MAX_FORWARD_ERROR,
        )
        self.embed_images, self.width = fast or plain, tower.config.hidden_size
        # It is copied, because the original would keep the whole file mapped in memory.
        self.text_tower = deepcopy(source.text_model.to(dtype))
        self.tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)

    def embed_texts(self, texts: Sequence[str]) -> Any:
        """Return [n, width]. SigLIP was trained on texts that are padded or cut to one length."""
        length = self.text_tower.config.max_position_embeddings
        ids = self.tokenizer(texts, padding="max_length", truncation=True, max_length=length)
        return self.text_tower(torch.tensor(ids.input_ids).to(self.text_tower.device)).pooler_output


@dataclass(frozen=True, kw_only=True)
class ImageTextEncoder(VisionEncoder):
    """The first view is SigLIP's embedding, and the others are those of a vision encoder.

    Those are padded with zeros to the same width. A label's name has only the first view.
    """

    vision: Json
    """These are the vision encoder's settings. Its model is shared with all that name it."""
    prompt: str = "a photo of "

    name = "image-text"

    @cached_property
    def vision_encoder(self) -> VisionEncoder:
        return VisionEncoder(views=self.views[1:], **self.vision)

    def folders(self) -> list[Path]:
        return super().folders() + self.vision_encoder.folders()

    def load(self, device: torch.device) -> Any:
        self.vision_encoder.load(device)
        return super().load(device)

    def read(self, folder: Path, device: torch.device) -> Siglip:
        return Siglip(folder, device)

    def cost(self, size: int) -> float:
        return SIGLIP_COST + self.vision_encoder.cost(size)

    def label_texts(self, labels: Sequence[Label], descriptions: Mapping[str, str]) -> list[str]:
        def text(label: str) -> str:
            words = label if re.fullmatch(SYMBOL, label) else label_words(label)
            return descriptions.get(label, "").strip() or (words and self.prompt + words)

        return [text(str(label)) for label in labels]

    def prepare(self, value: Input) -> Any:
        """Return a name as it is, or an image's pixels at the sizes of both models."""
        if isinstance(value, str):
            return value
        sides = [self.side, self.vision_encoder.side]
        return image_files.decode(cast(bytes, value), sides, RESAMPLE, self.auto_contrast)

    @torch.no_grad()
    def encode(self, prepared: Sequence[Any], device: torch.device) -> Tensor:
        model = self.load(device)
        x = torch.zeros(len(prepared), len(self.views), model.width, dtype=torch.float16)
        names = [row for row, each in enumerate(prepared) if isinstance(each, str)]
        images = [row for row, each in enumerate(prepared) if not isinstance(each, str)]
        for rows in batches(names, device):
            x[rows, 0] = unit(model.embed_texts([prepared[row] for row in rows]))
        for rows in batches(images, device):
            large, small = zip(*(prepared[row] for row in rows), strict=True)
            pixels = torch.from_numpy(np.stack(large)).to(device)
            x[rows, 0] = unit(model.embed_images(self.standardised(pixels)))
            views = self.vision_encoder.encode(small, device)
            x[rows, 1:, : views.shape[2]] = views
        return x


def unit(embeddings: Tensor) -> Tensor:
    return F.normalize(embeddings.float()).half().cpu()


def pretrained_image_encoder(name: str, partner: str) -> VisionEncoder:
    """Return the encoder for a model. A SigLIP model is joined with the vision model `partner`."""
    encoder = VisionEncoder.from_pretrained(name)
    (folder,) = encoder.folders()
    if read_json(folder / "config.json")["model_type"] != "siglip":
        return encoder
    own, vision = (
        {key: value for key, value in each.spec.items() if key != "name"}
        for each in (encoder, VisionEncoder.from_pretrained(partner))
    )
    views = [f"attention:{encoder.layers_run}", *vision.pop("views")]
    side = read_json(folder / "preprocessor_config.json")["size"]["height"]
    return ImageTextEncoder.from_settings(own | {"side": side, "views": views, "vision": vision})
