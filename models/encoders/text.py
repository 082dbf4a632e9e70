"""The encoder of texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from models.encoders.bert import Bert, is_plain_bert
from models.encoders.packing import passes
from models.encoders.pretrained import PretrainedEncoder
from models.errors import InputError
from models.examples import Input, Label

FILLER = {"class", "label", "category", "cat", "intent", "type", "topic", "group", "code", "id"}


def label_words(label: Label) -> str:
    """`cardArrival` or `CARD_ARRIVAL` as words, and nothing for a code such as `class_3`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label))
    words = re.findall(r"[^\s_/.:-]+", spaced.lower())
    meant = [w for w in words if w not in FILLER and not re.fullmatch(r"[a-z]|.*\d.*", w)]
    return " ".join(words) if meant else ""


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
        model = super().read(folder, device)

        def padded(ids: Tensor, positions: Tensor, sequences: Tensor) -> Any:
            return model(
                ids, attention_mask=sequences >= 0, output_hidden_states=True
            ).hidden_states

        forward = Bert(model) if is_plain_bert(model.config) else padded
        return forward, tokenizer.backend_tokenizer, tokenizer.pad_token_id

    def effort(self, size: int) -> float:
        return max(1, size / 64)

    def prepare(self, value: Input) -> str:
        text = cast(str, value)
        if not text.strip():
            raise InputError("the text is blank", "text")
        return text

    @torch.no_grad()
    def encode(self, prepared: Sequence[str], device: torch.device) -> Tensor:
        forward, tokenizer, pad = self.load(device)
        owners, windows = [], []
        for owner, first in enumerate(tokenizer.encode_batch_fast(list(prepared))):
            for window in (first, *first.overflowing):
                owners.append(owner)
                windows.append(window.ids)
        # Padding, whose sequence is -1, is summed into a spare last row.
        owner_of, sums = torch.tensor([*owners, len(prepared)], device=device), None
        for each in passes(windows, pad, shared=isinstance(forward, Bert)):
            ids, positions, sequences = (part.to(device) for part in each)
            layers = forward(ids, positions, sequences)
            tokens = torch.stack([layers[n].flatten(0, 1) for _, n in self.parsed_views], 1).float()
            if sums is None:
                sums = tokens.new_zeros(len(prepared) + 1, *tokens.shape[1:])
            sums.index_add_(0, owner_of[sequences.flatten()], tokens)
        assert sums is not None
        return self.finish(sums[:-1])
