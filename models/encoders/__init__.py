"""Encoders, by the name that a card gives them."""

from kshot.models.artifacts.card import Json
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.columns import Columns
from kshot.models.encoders.pixels import PixelEncoder
from kshot.models.encoders.preprocess_only import PreprocessOnly
from kshot.models.encoders.pretrained import PretrainedEncoder
from kshot.models.encoders.rows import RowEncoder
from kshot.models.encoders.text import TextEncoder
from kshot.models.encoders.vision import VisionEncoder

ENCODERS = {encoder.name: encoder for encoder in (PixelEncoder, TextEncoder, VisionEncoder)}


def build_encoder(spec: Json) -> Encoder:
    settings = {key: value for key, value in spec.items() if key != "name"}
    if settings.pop("deferred", False):
        inner = ENCODERS[spec["name"]](**settings)
        assert isinstance(inner, PretrainedEncoder)
        return PreprocessOnly(inner)
    if spec["name"] == RowEncoder.name:
        return RowEncoder(Columns.from_json(spec["columns"]) if spec["columns"] else None)
    return ENCODERS[spec["name"]](**settings)
