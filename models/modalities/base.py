"""The interface of a modality. It imports no torch, so that clients can use it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from kshot.models.errors import InputError
from kshot.models.examples import Input, Json

if TYPE_CHECKING:
    from kshot.models.encoders.base import Encoder
    from kshot.models.training.options import TrainOptions


class Modality(ABC):
    """A kind of input: how it travels, how it is stored and read, and what encodes it."""

    name: ClassVar[str]
    """This is the input's field in a request, its column in a table and its `kind` in a card."""
    schema: ClassVar[Json]
    """The JSON schema of that field."""
    value_types: ClassVar[tuple[type, ...]]
    """The Python types that an input can have."""
    default_initialization: ClassVar[str]
    default_learner: ClassVar[str] = "kernel-ridge"
    suffixes: ClassVar[Collection[str]] = ()
    """A file with one of these suffixes holds one input."""
    binary: ClassVar[bool] = False
    """Whether an input is a file's bytes, which can also be sent in a multipart form."""
    repeats_count: ClassVar[bool] = False
    """Whether examples with the same input and answer are separate observations."""

    @abstractmethod
    def from_json(self, value: Any) -> Input:
        """Return the input in a request's field, or raise `InputError`."""

    def to_json(self, value: Input) -> Any:
        return value

    @abstractmethod
    def from_bytes(self, content: bytes) -> Input:
        """Return the input that `examples.to_bytes` stored."""

    def from_file(self, path: Path) -> Input:
        return self.from_bytes(path.read_bytes())

    def from_cell(self, cell: Any, folder: Path) -> Input:
        """Return the input in a table's cell. Paths are relative to `folder`."""
        return self.from_json(cell)

    def check_type(self, value: Input) -> None:
        if not isinstance(value, self.value_types):
            raise InputError(f"the task takes {self.name}, not {type(value).__name__}")

    def choose_initialization(self, inputs: Sequence[Input]) -> str:
        """Return the initialization for a task with these inputs that names none."""
        return self.default_initialization

    @abstractmethod
    def encoder_classes(self) -> "Sequence[type[Encoder]]":
        """Return the encoders that a card of this kind can name."""

    def create_encoder(
        self, inputs: Sequence[Input], options: "TrainOptions", general: bool
    ) -> "Encoder":
        """Return the encoder of a new initialization that is trained on these inputs.

        A `general` initialization is meant for tasks from any domain.
        """
        return self.encoder_classes()[0]()
