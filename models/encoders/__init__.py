"""Encoders, by the name that a card gives them."""

from models.card import Json
from models.columns import Columns
from models.encoders.base import Encoder
from models.encoders.deferred import Deferred
from models.encoders.pixels import PixelEncoder
from models.encoders.pretrained import PretrainedEncoder
from models.encoders.rows import RowEncoder
from models.encoders.text import TextEncoder
from models.encoders.vision import VisionEncoder

ENCODERS = {encoder.name: encoder for encoder in (PixelEncoder, TextEncoder, VisionEncoder)}


def build_encoder(spec: Json) -> Encoder:
    settings = {key: value for key, value in spec.items() if key != "name"}
    if settings.pop("deferred", False):
        inner = ENCODERS[spec["name"]](**settings)
        assert isinstance(inner, PretrainedEncoder)
        return Deferred(inner)
    if spec["name"] == RowEncoder.name:
        return RowEncoder(Columns.from_json(spec["columns"]) if spec["columns"] else None)
    return ENCODERS[spec["name"]](**settings)
