"""Tokenising texts of any length into windows that a model can read."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

TEXTS_PER_CALL = 256
"""The tokenizer's own records are far larger than the IDs, so only this many exist at once."""
SYMBOL = re.compile("[\u2600-\u27bf\u2b00-\u2bff\U0001f300-\U0001faff]")
MAX_SPELLED = 32


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoTokenizer

        source = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self.backend, self.pad = source.backend_tokenizer, source.pad_token_id or 0
        self.unknown = source.unk_token_id
        self.backend.no_padding()
        self.backend.no_truncation()
        self.prompt_ids = lru_cache(maxsize=16)(lambda prompt: self.ids([prompt.strip()])[0])
        # These are the special tokens, such as [CLS] and [SEP], that go around every sequence.
        sample = self.backend.encode("a")
        own = [index for index, sequence in enumerate(sample.sequence_ids) if sequence == 0]
        self.opening, self.closing = sample.ids[: own[0]], sample.ids[own[-1] + 1 :]

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self.backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def spell_unknown_symbols(self, text: str) -> str:
        """Replace the first emoji that the vocabulary lacks by their Unicode names."""

        def spelled(match: re.Match[str]) -> str:
            known = self.unknown not in self.ids([match[0]])[0]
            return match[0] if known else f" {unicodedata.name(match[0], '').lower()} "

        return SYMBOL.sub(spelled, text, MAX_SPELLED)

    def windows(
        self, texts: Sequence[str], size: int, prompt: str = "", max_windows: int | None = None
    ) -> Iterator[list[list[int]]]:
        """Yield the windows of each text. All but a text's last have exactly `size` tokens."""
        opening = self.opening + self.prompt_ids(prompt)[: size // 2]
        step = size - len(opening) - len(self.closing)
        for first in range(0, len(texts), TEXTS_PER_CALL):
            for ids in self.ids(texts[first : first + TEXTS_PER_CALL]):
                starts: Sequence[int] = range(0, max(len(ids), 1), step)
                if max_windows and len(starts) > max_windows:
                    starts = np.linspace(0, len(ids) - step, max_windows, dtype=int).tolist()
                yield [opening + ids[start : start + step] + self.closing for start in starts]
