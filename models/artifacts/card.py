"""An initialization's card, and the file that holds a card with its weights."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from kshot.models.episodes import Params
from kshot.models.errors import FormatError
from kshot.models.examples import Answer, Kind, Label

FORMAT = 1
Json = dict[str, Any]


@dataclass(frozen=True)
class Card:
    """All there is to know about an initialization besides its weights."""

    name: str
    kind: Kind
    answers: list[Answer]
    encoder: Json
    network: Json
    learner: Json
    labels: list[Label] = field(default_factory=list)
    """Labels that meant the same in all training tasks, and have weights of their own."""
    target_scale: Json | None = None
    """Fixed by meta-training, or `None` where each task's targets set their own."""
    training: Json = field(default_factory=dict)
    scores: Json = field(default_factory=dict)

    def to_json(self) -> Json:
        return asdict(self)


def pack(tensors: Params, document: Json) -> bytes:
    """A safetensors file with `document` in its metadata. Equal content gives equal bytes."""
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    text = json.dumps({"format": FORMAT, **document}, sort_keys=True)
    return safetensors.torch.save(plain, {"kshot": text})


def unpack(content: bytes) -> tuple[Params, Json]:
    try:
        tensors = safetensors.torch.load(content)
        # The library reads metadata from paths only. The header is JSON behind its length.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        document: Json = json.loads(header["__metadata__"]["kshot"])
        version = int(document.pop("format"))
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FormatError("this is not a kshot safetensors file, or it is damaged") from error
    if version > FORMAT:
        raise FormatError(f"the file has format {version}, which needs a newer kshot")
    return tensors, document
