"""The encoder of texts."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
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
from kshot.models.encoders.pretrained import (
    PretrainedEncoder,
    View,
    checked,
    read_json,
    read_transformer,
)
from kshot.models.encoders.tokenizer import Tokenizer
from kshot.models.errors import InputError
from kshot.models.examples import Input, Label
from kshot.models.modalities.message_body import message_body

GENERIC_LABEL_WORDS = {
    "class", "label", "category", "cat", "intent", "type", "topic", "group", "code", "id",
}  # fmt: skip
POOLINGS = {"cls": "first", "cls_token": "first", "lasttoken": "last"}
"""These are sentence-transformers' names for the poolings other than the mean."""
E5_MODEL, E5_PROMPT = r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?", "query: "
"""The E5 models need a prompt that only their model cards state."""
MAX_WINDOWS = 16
CHARACTERS_PER_TOKEN = 4
UNIT_TOKENS, UNIT_LAYERS = 16, 6
"""A cost of 1 is this many tokens through this many layers."""
CHECKED_TEXT = "Where is the parcel that I ordered last week?"
MAX_FORWARD_ERROR = 0.2
"""bfloat16 gives a relative error of up to 0.05 in the tokens."""


def label_words(label: Label) -> str:
    """Split `cardArrival` or `CARD_ARRIVAL` into words. A code such as `class_3` gives none."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label))
    words = re.findall(r"[^\s_/.:-]+", spaced.lower())
    meant = [
        w for w in words if w not in GENERIC_LABEL_WORDS and not re.fullmatch(r"[a-z]|.*\d.*", w)
    ]
    return " ".join(words) if meant else ""


def pooled_tokens(pooling: str, batch: HiddenStates) -> Tensor:
    """Return [rows, length], which is true at the `first` or the `last` token of each window."""
    assert batch.positions is not None
    if pooling == "first":
        return batch.positions == 0
    return batch.positions.roll(-1, 1) == 0  # Padding has the position 0 as well.


class TransformersTextModel:
    """A model without a fast forward pass. transformers runs it, with one sequence per row."""

    layers = ()

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.model = model.to(dtype)

    def embed(self, tokens: PackedBatch, sample_index: Tensor) -> HiddenStates:
        output = self.model(tokens.ids, attention_mask=sample_index >= 0, output_hidden_states=True)
        states = dict(enumerate(output.hidden_states))
        return HiddenStates(states, sample_index, positions=tokens.positions)


@dataclass(frozen=True)
class TextEncoder(PretrainedEncoder):
    window: int = 128
    """A longer text is cut into windows of this many tokens, and pooled over them."""
    max_windows: int | None = None
    """A text with more windows is read at this many, spread evenly from its start to its end."""
    prompt: str = ""
    """The model expects this at the start of each window."""
    clean: bool = False
    """If true, only the body of a message is read, and unknown emoji are read as their names."""

    name = "text"
    kind = "text"
    default_views = (("mean", 1), ("mean", 2 / 3), ("mean", 0))

    @classmethod
    def read_settings(cls, model: str, folder: Path, config: Any) -> dict[str, Any]:
        pooling = read_json(folder / "1_Pooling" / "config.json")
        modes = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if on is True]
        modes.append(str(pooling.get("pooling_mode")))
        options = read_json(folder / "config_sentence_transformers.json")
        prompts = {name.lower(): text for name, text in (options.get("prompts") or {}).items()}
        names = (str(options.get("default_prompt_name")).lower(), "classification", "query")
        fallback = E5_PROMPT if re.fullmatch(E5_MODEL, model) else ""
        return {
            "pooling": next((POOLINGS[mode] for mode in modes if mode in POOLINGS), "mean"),
            "prompt": next((prompts[name] for name in names if prompts.get(name)), fallback),
            "window": min(
                cls.window, getattr(config, "max_position_embeddings", cls.window + 2) - 2
            ),
            "max_windows": MAX_WINDOWS,
            "clean": True,
        }

    def read(self, folder: Path, device: torch.device) -> Any:
        tokenizer, dtype = Tokenizer(folder), fastest_dtype(device)
        source = read_transformer(folder, device)
        (windows,) = tokenizer.windows([CHECKED_TEXT], self.window)
        tokens = next(pack_batches(windows, tokenizer.pad, False, device))

        def run(model: Bert | TransformersTextModel) -> Tensor:
            states = model.embed(tokens, tokens.sequences).forward(model.layers).states
            return states[max(states)][0, : len(windows[0])]

        expected = run(TransformersTextModel(source, torch.float32))
        fast = is_plain_bert(source.config) and checked(
            lambda: Bert(source, dtype), run, expected, MAX_FORWARD_ERROR
        )
        model: Any = fast or TransformersTextModel(source, dtype)
        model.tokenizer = tokenizer
        return model

    def cost(self, size: int) -> float:
        tokens = min(size / CHARACTERS_PER_TOKEN, self.window * (self.max_windows or math.inf))
        return max(1, tokens / UNIT_TOKENS) * max(1, self.layers_run / UNIT_LAYERS)

    def label_texts(self, labels: Sequence[Label], descriptions: Mapping[str, str]) -> list[str]:
        return [descriptions.get(str(label), "").strip() or label_words(label) for label in labels]

    def prepare(self, value: Input) -> str:
        text = cast(str, value)
        if not text.strip():
            raise InputError("the text is blank", "text")
        return text

    def model_inputs(self, prepared: Sequence[str], device: torch.device) -> list[NDArray[Any]]:
        """Return the token IDs of all windows of each text, plus one, so that 0 is padding."""
        tokenizer = self.load(device).tokenizer
        if self.clean:
            prepared = [tokenizer.spell_unknown_symbols(message_body(text)) for text in prepared]
        texts = tokenizer.windows(prepared, self.window, self.prompt, self.max_windows)
        return [np.fromiter(chain.from_iterable(windows), np.int32) + 1 for windows in texts]

    def embed(self, raw: Sequence[NDArray[Any]], device: torch.device) -> Iterator[HiddenStates]:
        model, samples, windows = self.load(device), [], []
        for sample, padded in enumerate(raw):
            ids = (padded[padded > 0] - 1).tolist()
            for start in range(0, len(ids), self.window):
                samples.append(sample)
                windows.append(ids[start : start + self.window])
        sample_of_window = torch.tensor([*samples, -1], device=device)
        for tokens in pack_batches(windows, model.tokenizer.pad, isinstance(model, Bert), device):
            yield model.embed(tokens, sample_of_window[tokens.sequences])

    def pooling_terms(self, batch: HiddenStates, views: Sequence[View]) -> Tensor:
        terms = [
            batch.states[layer]
            if pooling == "mean"
            else batch.states[layer] * pooled_tokens(pooling, batch)[..., None]
            for pooling, layer in views
        ]
        return torch.stack(terms, 2).flatten(0, 1).float()
