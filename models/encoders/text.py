"""The encoder of texts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kshot.models.devices import fastest_dtype
from kshot.models.encoders.forward.bert import Bert, is_plain_bert
from kshot.models.encoders.forward.hidden_states import HiddenStates
from kshot.models.encoders.forward.packing import PackedBatch, pack_batches
from kshot.models.encoders.pretrained import PretrainedEncoder, View
from kshot.models.errors import InputError
from kshot.models.examples import Input, Label

GENERIC_LABEL_WORDS = {
    "class",
    "label",
    "category",
    "cat",
    "intent",
    "type",
    "topic",
    "group",
    "code",
    "id",
}


def label_words(label: Label) -> str:
    """Split `cardArrival` or `CARD_ARRIVAL` into words. A code such as `class_3` gives none."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label))
    words = re.findall(r"[^\s_/.:-]+", spaced.lower())
    meant = [
        w for w in words if w not in GENERIC_LABEL_WORDS and not re.fullmatch(r"[a-z]|.*\d.*", w)
    ]
    return " ".join(words) if meant else ""


class TransformersTextModel:
    """A model without a fast forward pass. transformers runs it, with one sequence per row."""

    layers = ()

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.model = model.to(dtype)

    def embed(self, tokens: PackedBatch, sample_index: Tensor) -> HiddenStates:
        output = self.model(tokens.ids, attention_mask=sample_index >= 0, output_hidden_states=True)
        return HiddenStates(dict(enumerate(output.hidden_states)), sample_index)


@dataclass(frozen=True)
class TextEncoder(PretrainedEncoder):
    window: int = 128
    """A longer text is cut into windows of this many tokens, and pooled over all of them."""

    name = "text"
    kind = "text"
    usual_views = (("mean", 1), ("mean", 2 / 3), ("mean", 0))

    def read(self, folder: Path, device: torch.device) -> Any:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.enable_truncation(self.window)
        source = super().read(folder, device)
        kind = Bert if is_plain_bert(source.config) else TransformersTextModel
        model: Any = kind(source, fastest_dtype(device))
        model.tokenizer, model.pad = tokenizer.backend_tokenizer, tokenizer.pad_token_id
        return model

    def cost(self, size: int) -> float:
        return max(1, size / 64)

    def prepare(self, value: Input) -> str:
        text = cast(str, value)
        if not text.strip():
            raise InputError("the text is blank", "text")
        return text

    def model_inputs(
        self, prepared: Sequence[str], device: torch.device
    ) -> list[NDArray[np.int32]]:
        """Return the token IDs of all windows of each text, plus one, so that 0 is padding."""
        return [
            np.array([id for each in (first, *first.overflowing) for id in each.ids], np.int32) + 1
            for first in self.load(device).tokenizer.encode_batch_fast(list(prepared))
        ]

    def embed(self, raw: Sequence[NDArray[Any]], device: torch.device) -> Iterator[HiddenStates]:
        model, sample_index, windows = self.load(device), [], []
        for owner, padded in enumerate(raw):
            ids = (padded[padded > 0] - 1).tolist()
            for start in range(0, len(ids), self.window):
                sample_index.append(owner)
                windows.append(ids[start : start + self.window])
        owner_of = torch.tensor([*sample_index, -1], device=device)
        for tokens in pack_batches(windows, model.pad, isinstance(model, Bert), device):
            yield model.embed(tokens, owner_of[tokens.sequences])

    def pooling_terms(self, batch: HiddenStates, views: Sequence[View]) -> Tensor:
        return torch.stack([batch.states[layer].flatten(0, 1) for _, layer in views], 1).float()
