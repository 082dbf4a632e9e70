"""Pretrained transformers from Hugging Face or a folder, loaded once in a process."""

import gc
import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kshot.models.encoders.base import Encoder
from kshot.models.encoders.forward.hidden_states import HiddenStates
from kshot.models.errors import EncoderUnavailableError

FILES = ["*.json", "model*.safetensors", "*.txt", "*.model"]
View = tuple[str, int]

_loading = threading.Lock()
_loaded: dict[tuple[str, str | None, torch.device], Any] = {}
_folder: Path | None = None


def use_folder(folder: Path | None) -> None:
    """Prefer the copy in `folder/<model>` to a download, where there is one."""
    global _folder
    _folder = folder


def fetch(model: str, revision: str | None) -> Path:
    """The model's folder. The network is used only for what the cache lacks."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if _folder and (_folder / model).is_dir():
        return _folder / model
    if Path(model).is_absolute():
        return Path(model)
    disable_progress_bars()
    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=FILES))
    except Exception as error:  # The hub's client raises its own, HTTP and OS errors.
        raise EncoderUnavailableError(
            f"the encoder {model} could not be downloaded ({type(error).__name__}); try again, "
            "or run `kshot initializations fetch` where huggingface.co can be reached"
        ) from error


@dataclass(frozen=True)
class PretrainedEncoder(Encoder):
    """Gives [n, views, width] unit vectors. The first view is the model's usual embedding."""

    model: str
    revision: str | None
    views: Sequence[str]
    """`pooling:layer`, where the pooling says how to weigh that layer's tokens."""

    pretrained = True
    usual_views: ClassVar[Sequence[tuple[str, float]]]
    """Each a pooling, and how deep into a model its layer is."""

    def load(self, device: torch.device) -> Any:
        key = (self.model, self.revision, device)
        if key not in _loaded:
            folder = fetch(self.model, self.revision)
            with _loading:
                try:
                    _loaded[key] = _loaded.get(key) or self.read(folder, device)
                except (OSError, ValueError) as error:
                    message = f"the encoder {self.model} could not be loaded: {error}"
                    raise EncoderUnavailableError(message) from error
                # Walking all that was imported, the collector would stop every thread for 0.2 s.
                gc.collect()
                gc.freeze()
        return _loaded[key]

    def read(self, folder: Path, device: torch.device) -> Any:
        import transformers

        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        model = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True
        )
        return model.to(device).eval().requires_grad_(False)

    @cached_property
    def parsed_views(self) -> list[View]:
        return [(view.split(":")[0], int(view.split(":")[1])) for view in self.views]

    def to_bytes(self, embedding: Tensor) -> bytes:
        return embedding.numpy().astype("<f2").tobytes()

    def from_bytes(self, content: bytes) -> Tensor:
        values = np.frombuffer(content, "<f2").astype(np.float16)
        return torch.from_numpy(values).view(len(self.views), -1)

    @torch.no_grad()
    def encode(self, prepared: Sequence[Any], device: torch.device) -> Tensor:
        """Rounded as they are stored, so that a stored embedding equals a fresh one."""
        layers = self.load(device).layers
        flows = (flow.forward(layers) for flow in self.flows(self.raw(prepared, device), device))
        return self.gather(flows, len(prepared), self.parsed_views).half().cpu()

    def gather(self, flows: Iterable[HiddenStates], count: int, views: Sequence[View]) -> Tensor:
        """[count, views, width] from flows that have passed the layers of those views."""
        sums = None
        for flow in flows:
            parts = self.parts(flow, views)
            # Padding is summed into a spare first row.
            sums = parts.new_zeros(count + 1, *parts.shape[1:]) if sums is None else sums
            sums.index_add_(0, flow.sample_index.flatten() + 1, parts)
        assert sums is not None
        return F.normalize(sums[1:], dim=-1)

    @abstractmethod
    def raw(self, prepared: Sequence[Any], device: torch.device) -> Sequence[NDArray[Any]]:
        """Each input as the whole numbers that the model reads."""

    @abstractmethod
    def flows(self, raw: Sequence[NDArray[Any]], device: torch.device) -> Iterator[HiddenStates]:
        """The inputs at the model's entrance, in passes of a size that suits the device."""

    @abstractmethod
    def parts(self, flow: HiddenStates, views: Sequence[View]) -> Tensor:
        """Return [positions, views, width], what each position adds to its input's views."""
