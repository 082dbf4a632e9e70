"""Encoders, by the name that a card gives them."""

from kshot.models.encoders.base import Encoder
from kshot.models.encoders.preprocess_only import PreprocessOnly
from kshot.models.encoders.pretrained import PretrainedEncoder
from kshot.models.episodes import Params
from kshot.models.errors import FormatError
from kshot.models.examples import Json


def build_encoder(spec: Json, weights: Params | None = None) -> Encoder:
    """Return the encoder that `Encoder.spec` described. Each modality lists its own.

    One with a low-rank update can encode only if it is given its initialization's `weights`.
    """
    from kshot.models.modalities import MODALITIES  # A modality may import this package.

    classes = {c.name: c for modality in MODALITIES.values() for c in modality.encoder_classes()}
    settings = dict(spec)
    name, deferred = settings.pop("name"), settings.pop("deferred", False)
    if name not in classes:
        raise FormatError(f"the file needs the encoder {name}, which this kshot does not know")
    encoder = classes[name].from_settings(settings)
    if not isinstance(encoder, PretrainedEncoder):
        return encoder
    if encoder.update and weights is not None:
        encoder = encoder.with_factors(weights)
    return PreprocessOnly(encoder) if deferred else encoder


def public_spec(spec: Json) -> Json:
    """Return a spec without what it learned from a table's cells, which may be personal data."""
    if not (columns := spec.get("columns")):
        return spec
    listed = columns["columns"] if isinstance(columns, dict) else columns  # Format 1 nests them.
    shown = [{key: column[key] for key in ("name", "type") if key in column} for column in listed]
    return {"name": spec["name"], "columns": shown}
