"""Pretrained transformers from Hugging Face or a folder, loaded once in a process."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from models.devices import has_bfloat16
from models.encoders.base import Encoder
from models.errors import EncoderUnavailableError

FILES = ["*.json", "model*.safetensors", "*.txt", "*.model"]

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
        return _loaded[key]

    def read(self, folder: Path, device: torch.device) -> Any:
        import transformers

        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        model = transformers.AutoModel.from_pretrained(folder, dtype=dtype, use_safetensors=True)
        return model.to(device).eval().requires_grad_(False)

    @cached_property
    def parsed_views(self) -> list[tuple[str, int]]:
        return [(view.split(":")[0], int(view.split(":")[1])) for view in self.views]

    def to_bytes(self, embedding: Tensor) -> bytes:
        return embedding.numpy().astype("<f2").tobytes()

    def from_bytes(self, content: bytes) -> Tensor:
        values = np.frombuffer(content, "<f2").astype(np.float16)
        return torch.from_numpy(values).view(len(self.views), -1)

    @staticmethod
    def finish(views: Tensor) -> Tensor:
        """Rounded as they are stored, so that a stored embedding equals a fresh one."""
        return F.normalize(views, dim=-1).half().cpu().contiguous()
