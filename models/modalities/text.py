"""Texts."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from kshot.models.data.reading.text_files import read_text
from kshot.models.errors import InputError
from kshot.models.examples import Input, Json, check_text
from kshot.models.modalities.base import Modality

if TYPE_CHECKING:
    from kshot.models.encoders.base import Encoder
    from kshot.models.training.options import TrainOptions

TEXT_ENCODER = "intfloat/e5-small-v2"
MULTILINGUAL = "text-multilingual"


class Text(Modality):
    name = "text"
    schema: ClassVar[Json] = {"type": "string"}
    value_types = (str,)
    default_initialization = "text"
    suffixes = (".txt",)

    def from_json(self, value: Any) -> str:
        if not isinstance(value, str):
            raise InputError("must be a string")
        return check_text(value)

    def from_bytes(self, content: bytes) -> str:
        return content.decode()

    def from_file(self, path: Path) -> str:
        return read_text(path).strip()

    def from_cell(self, cell: Any, folder: Path) -> str:
        return "" if cell is None else str(cell).strip()

    def choose_initialization(self, inputs: Sequence[Input]) -> str:
        from kshot.models.modalities.languages import needs_multilingual

        texts = [value for value in inputs if isinstance(value, str)]
        return MULTILINGUAL if needs_multilingual(texts) else self.default_initialization

    def encoder_classes(self) -> "Sequence[type[Encoder]]":
        from kshot.models.encoders.text import TextEncoder

        return [TextEncoder]

    def create_encoder(
        self, inputs: Sequence[Input], options: "TrainOptions", general: bool
    ) -> "Encoder":
        from kshot.models.encoders.text import TextEncoder

        return TextEncoder.from_pretrained(options.encoder or TEXT_ENCODER)
