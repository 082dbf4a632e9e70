"""Telling whether a support set is one that an English encoder can read."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

from kshot.models.modalities.message_body import message_body

SAMPLED_TEXTS = 32
MAX_RAW_CHARACTERS = 20_000
MAX_CHARACTERS = 200
MIN_FOREIGN_SHARE = 0.25
MIN_ODDS = 20
"""Another language must be this much likelier than English, since short texts are ambiguous."""
MIN_EMOJI_SHARE = 0.25
ENGLISH_WORD = re.compile(
    r"\b(the|and|you|your|my|this|that|with|have|what|where|when|how|why|not|it|are|can|please)\b",
    re.IGNORECASE,
)


@cache
def identifier() -> Any:
    """Load the language identifier, which takes a second and 75 MB."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def is_mostly_emoji(text: str) -> bool:
    emoji = sum(unicodedata.category(character) == "So" for character in text)
    return emoji > 0 and emoji >= MIN_EMOJI_SHARE * len(text.split())


def is_other_language(text: str) -> bool:
    probabilities = dict(identifier().rank(text))
    probabilities.pop("zxx", None)  # This stands for codes and numbers, which have no language.
    return bool(max(probabilities.values()) > MIN_ODDS * probabilities["en"])


def needs_multilingual(texts: Sequence[str]) -> bool:
    """Return whether a quarter of the texts are emoji or not English, whatever their order."""
    distinct = sorted(set(texts))
    sample = distinct[:: len(distinct) // SAMPLED_TEXTS + 1]
    bodies = [message_body(text[:MAX_RAW_CHARACTERS])[:MAX_CHARACTERS] for text in sample]
    needed = max(1, MIN_FOREIGN_SHARE * len(bodies))
    worded = [body for body in bodies if body.isascii() or not is_mostly_emoji(body)]
    needed -= len(bodies) - len(worded)
    # Plain English is settled without the identifier, so most services never load it.
    doubtful = [body for body in worded if not (body.isascii() and ENGLISH_WORD.search(body))]
    return needed <= 0 or (
        len(doubtful) >= needed and sum(map(is_other_language, doubtful)) >= needed
    )
