"""The encoder of texts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from models.encoders.pretrained import PretrainedEncoder
from models.errors import InputError
from models.examples import Input, Label

TOKENS_PER_PASS = 2048
TOKENS_WORTH_A_PASS = 96
"""Measured: a pass costs about as much as this many more tokens of padding."""
FILLER = {"class", "label", "category", "cat", "intent", "type", "topic", "group", "code", "id"}


def label_words(label: Label) -> str:
    """`cardArrival` or `CARD_ARRIVAL` as words, and nothing for a code such as `class_3`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label))
    words = re.findall(r"[^\s_/.:-]+", spaced.lower())
    meant = [w for w in words if w not in FILLER and not re.fullmatch(r"[a-z]|.*\d.*", w)]
    return " ".join(words) if meant else ""


def passes(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Indices in groups of similar length, so that little work goes to padding."""
    group: list[int] = []
    padding = 0
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        padding += lengths[group[0]] - lengths[index] if group else 0
        if group and (
            padding > TOKENS_WORTH_A_PASS or len(group) * lengths[group[0]] >= TOKENS_PER_PASS
        ):
            yield group
            group, padding = [], 0
        group.append(index)
    yield group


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
        sums = torch.zeros(len(prepared), len(self.views), model.config.hidden_size, device=device)
        for group in passes([len(window) for window in windows]):
            longest = len(windows[group[0]])
            lengths = torch.tensor([[len(windows[i])] for i in group], device=device)
            ids = [windows[i] + [pad] * (longest - len(windows[i])) for i in group]
            mask = torch.arange(longest, device=device) < lengths
            layers = model(
                torch.tensor(ids, device=device), attention_mask=mask, output_hidden_states=True
            ).hidden_states
            views = torch.cat(
                [mask[:, None].float() @ layers[n].float() for _, n in self.parsed_views], 1
            )
            sums.index_add_(0, torch.tensor([owners[i] for i in group], device=device), views)
        return self.finish(sums)
