"""An initialization's card, and the file that holds a card with its weights."""

import json
from dataclasses import asdict, dataclass, field

import safetensors.torch
from safetensors import SafetensorError

from kshot.models.episodes import Params
from kshot.models.errors import FormatError
from kshot.models.examples import Answer, Json, Label

FORMAT = 2


@dataclass(frozen=True)
class Card:
    """Everything about an initialization except its weights."""

    name: str
    kind: str
    """The name of its modality."""
    answers: list[Answer]
    encoder: Json
    network: Json
    learner: Json
    labels: list[Label] = field(default_factory=list)
    """These labels meant the same in all training tasks, and have weights of their own."""
    target_scale: Json | None = None
    """The targets' mean and spread in meta-training, or `None` if each task has its own."""
    training: Json = field(default_factory=dict)
    scores: Json = field(default_factory=dict)

    @property
    def learner_settings(self) -> Json:
        return {key: value for key, value in self.learner.items() if key != "name"}

    def to_json(self) -> Json:
        return asdict(self)


def pack(tensors: Params, document: Json) -> bytes:
    """Return a safetensors file with `document` as metadata. Equal content gives equal bytes."""
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    text = json.dumps({"format": FORMAT, **document}, sort_keys=True)
    return safetensors.torch.save(plain, {"kshot": text})


def unpack(content: bytes) -> tuple[Params, Json]:
    """Return a file's tensors and its document, which says the file's `format`."""
    try:
        tensors = safetensors.torch.load(content)
        # The library reads metadata from paths only. The header is JSON behind its length.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        document: Json = json.loads(header["__metadata__"]["kshot"])
        version = int(document["format"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FormatError("this is not a kshot safetensors file, or it is damaged") from error
    if version > FORMAT:
        raise FormatError(f"the file has format {version}, which needs a newer kshot")
    return tensors, document
