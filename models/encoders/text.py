"""The encoder of texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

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
        return super().read(folder, device), tokenizer.backend_tokenizer, tokenizer.pad_token_id

    def effort(self, size: int) -> float:
        return max(1, size / 64)

    def prepare(self, value: Input) -> str:
        text = cast(str, value)
        if not text.strip():
            raise InputError("the text is blank", "text")
        return text

    @torch.no_grad()
    def encode(self, prepared: Sequence[str], device: torch.device) -> Tensor:
        model, tokenizer, pad = self.load(device)
        owners, windows = [], []
        for owner, first in enumerate(tokenizer.encode_batch_fast(list(prepared))):
            for window in (first, *first.overflowing):
                owners.append(owner)
                windows.append(window.ids)
        # Other kinds of model count positions in ways of their own.
        shared = model.config.model_type == "bert"
        # Padding, whose sequence is -1, is summed into a spare last row.
        owner_of = torch.tensor([*owners, len(prepared)], device=device)
        sums = torch.zeros(
            len(self.views), len(prepared) + 1, model.config.hidden_size, device=device
        )
        for each in passes(windows, pad, shared):
            ids, positions, sequences = (part.to(device) for part in each)
            given = {"attention_mask": sequences >= 0}
            if shared:
                apart = sequences[:, None, :, None] != sequences[:, None, None]
                mask = apart.to(model.dtype).masked_fill_(apart, -torch.inf)
                given = {"attention_mask": mask, "position_ids": positions}
            layers = model(ids, **given, output_hidden_states=True).hidden_states
            tokens = torch.stack([layers[layer].flatten(0, 1) for _, layer in self.parsed_views])
            sums.index_add_(1, owner_of[sequences.flatten()], tokens.float())
        return self.finish(sums[:, :-1].transpose(0, 1))
