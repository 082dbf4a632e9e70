"""Pretrained transformers from Hugging Face or a folder, loaded once in a process."""

import gc
import json
import logging
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kshot.models.artifacts import allowlist
from kshot.models.devices import canonical_device
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.forward.hidden_states import HiddenStates
from kshot.models.encoders.forward.prepacked import relative_error
from kshot.models.encoders.low_rank import LowRankUpdate, first_updated, merged_model
from kshot.models.errors import EncoderUnavailableError, FormatError, KshotError
from kshot.models.examples import Json

FILES = ["*.json", "model*.safetensors", "*.txt", "*.model"]
View = tuple[str, int]
ORIGINAL = "original-"
"""A view whose pooling starts with this is taken from the layers without the low-rank update."""

log = logging.getLogger(__name__)
_loading = threading.Lock()
_loaded: dict[tuple[str, str, str | None, torch.device], Any] = {}
_folder: Path | None = None


def use_folder(folder: Path | None) -> None:
    """Prefer the copy in `folder/<model>` to a download, where there is one."""
    global _folder
    _folder = folder


def fetch(model: str, revision: str | None) -> Path:
    """Return the model's folder, downloading only the files that the cache lacks."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if Path(model).is_absolute() or ".." in Path(model).parts:
        allowlist.require("encoder folder", model)
        return Path(model)
    if _folder and (_folder / model).is_dir():
        return _folder / model
    disable_progress_bars()
    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=FILES))
    except Exception as error:  # The hub's client raises its own, HTTP and OS errors.
        raise EncoderUnavailableError(
            f"the encoder {model} could not be downloaded ({type(error).__name__}); try again, "
            "or fetch the initialization's encoder where huggingface.co can be reached"
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    """Return the settings in a file that a model may or may not have."""
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def read_transformer(folder: Path, device: torch.device) -> Any:
    """Load a model with transformers. Of an encoder-decoder model, only the encoder is kept."""
    import transformers

    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    model = transformers.AutoModel.from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
    )
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    return model.to(device).eval().requires_grad_(False)


def checked(
    build: Callable[[], Any], run: Callable[[Any], Tensor], expected: Tensor, tolerance: float
) -> Any:
    """Build a fast forward pass, and return it if its output is transformers' own, else `None`.

    The fast passes rely on how transformers lays out its modules, which a release could change.
    """
    try:
        model = build()
        if relative_error(run(model), expected) < tolerance:
            return model
    except (AttributeError, RuntimeError, TypeError, ValueError):
        pass
    log.warning("A fast forward pass differs from transformers' own, so the slower one is used.")
    return None


@dataclass(frozen=True)
class PretrainedEncoder(Encoder):
    """Encodes n inputs as unit vectors [n, views, width]. The main view comes first."""

    model: str
    revision: str | None
    views: Sequence[str]
    """Each view is `pooling:layer`. The pooling says how the tokens are weighed."""
    update: str = field(default="", kw_only=True)
    """The digest of a low-rank update of the upper layers, which makes it a part of `key`."""
    factors: LowRankUpdate | None = field(default=None, kw_only=True, compare=False, repr=False)

    pretrained = True
    default_views: ClassVar[Sequence[tuple[str, float]]]
    """Each view of a new encoder is a pooling and a fraction of the depth."""

    @property
    def spec(self) -> Json:
        """Options that are off are left out, so that an older card keeps its stored embeddings."""
        values = {f.name: (getattr(self, f.name), f.default) for f in fields(self) if f.compare}
        used = {
            name: value for name, (value, default) in values.items() if value or value != default
        }
        return {"name": self.name, **used}

    def with_factors(self, weights: Mapping[str, Tensor]) -> Self:
        """Return the encoder with its update's factors, which an initialization's weights hold."""
        factors = LowRankUpdate(weights)
        if factors.digest != self.update:
            raise FormatError(
                "the file's low-rank update is missing, or is not the one in its card"
            )
        return replace(self, factors=factors)

    @classmethod
    def from_pretrained(cls, name: str) -> Self:
        """Make the encoder for a folder or `model[@revision]`, with the settings in its files.

        It records the commit that a branch was at.
        """
        from transformers import AutoConfig

        model, _, revision = name.partition("@")
        if Path(name).is_dir():
            model, revision = str(Path(name).resolve()), ""
        folder = fetch(model, revision or None)
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            config = getattr(config, "vision_config", config)
            settings, depth = cls.read_settings(model, folder, config), config.num_hidden_layers
        except (OSError, ValueError, AttributeError, KeyError, TypeError) as error:
            raise KshotError(f"{name} can't be used as a {cls.name} encoder: {error}") from None
        views = [f"{pooling}:{round(share * depth)}" for pooling, share in cls.default_views]
        if pooling := settings.pop("pooling", None):
            views[0] = f"{pooling}:{depth}"
        return cls(model, None if Path(model).is_absolute() else folder.name, views, **settings)

    @classmethod
    @abstractmethod
    def read_settings(cls, model: str, folder: Path, config: Any) -> dict[str, Any]:
        """Return the fields that the model's own files set, and the main view's `pooling`."""

    def folders(self) -> list[Path]:
        """Download all the models that it needs, and return their folders."""
        return [fetch(self.model, self.revision)]

    def load(self, device: torch.device) -> Any:
        """Return the model on that device, with any low-rank update merged into its weights."""
        assert self.factors or not self.update, "the encoder was built without its weights"
        model = self.load_original(device)
        return merged_model(model, self.factors) if self.factors else model

    def load_original(self, device: torch.device) -> Any:
        """Return the model as it was published. All encoders of one model share it."""
        device = canonical_device(device)
        key = (self.name, self.model, self.revision, device)
        if key not in _loaded:
            folder = fetch(self.model, self.revision)
            with _loading, torch.inference_mode(False), torch.no_grad():
                try:
                    _loaded[key] = _loaded.get(key) or self.read(folder, device)
                except Exception as error:  # A model of an unexpected kind can raise anything.
                    reason = str(error).strip().partition("\n")[0]
                    raise EncoderUnavailableError(
                        f"{self.model} could not be loaded as a {self.name} encoder: {reason}"
                    ) from error
                # Otherwise each full garbage collection would stop every thread for 0.2 s.
                gc.collect()
                gc.freeze()
        return _loaded[key]

    @abstractmethod
    def read(self, folder: Path, device: torch.device) -> Any:
        """Load the model from its files, and run it once to check it."""

    @cached_property
    def parsed_views(self) -> list[View]:
        return [(view.split(":")[0], int(view.split(":")[1])) for view in self.views]

    @cached_property
    def top_views(self) -> list[View]:
        """These are the views of the top layer, except any from before the low-rank update."""
        views = [view for view in self.parsed_views if not view[0].startswith(ORIGINAL)]
        return [view for view in views if view[1] == views[0][1]]

    @cached_property
    def layers_run(self) -> int:
        depth = max(layer for _, layer in self.parsed_views)
        twice = any(pooling.startswith(ORIGINAL) for pooling, _ in self.parsed_views)
        return depth + twice * (depth - first_updated(depth))

    def to_bytes(self, embedding: Tensor) -> bytes:
        return embedding.numpy().astype("<f2").tobytes()

    def from_bytes(self, content: bytes) -> Tensor:
        values = np.frombuffer(content, "<f2").astype(np.float16)
        return torch.from_numpy(values).view(len(self.views), -1)

    @torch.no_grad()
    def encode(self, prepared: Sequence[Any], device: torch.device) -> Tensor:
        """Return float16, the stored precision, so that a stored embedding equals a fresh one."""
        layers = self.load(device).layers
        batches = (
            batch.forward(layers)
            for batch in self.embed(self.model_inputs(prepared, device), device)
        )
        return self.pool(batches, len(prepared), self.parsed_views).half().cpu()

    def pool(self, batches: Iterable[HiddenStates], count: int, views: Sequence[View]) -> Tensor:
        """Return the views [count, views, width] of batches that have been through the layers."""
        sums = None
        for batch in batches:
            terms = self.terms_of_both_stacks(batch, views)
            # Padding is summed into a spare first row.
            sums = terms.new_zeros(count + 1, *terms.shape[1:]) if sums is None else sums
            sums.index_add_(0, batch.sample_index.flatten() + 1, terms)
        assert sums is not None
        return F.normalize(sums[1:], dim=-1)

    def terms_of_both_stacks(self, batch: HiddenStates, views: Sequence[View]) -> Tensor:
        """Return the `pooling_terms`, running the original upper layers if a view needs them."""
        places = [index for index, view in enumerate(views) if view[0].startswith(ORIGINAL)]
        plain = [(pooling.removeprefix(ORIGINAL), layer) for pooling, layer in views]
        terms = self.pooling_terms(batch, plain)
        if places:
            layers = self.load_original(batch.sample_index.device).layers
            shared = first_updated(len(layers))
            original = batch._replace(states={shared: batch.states[shared]}).forward(layers)
            terms[:, places] = self.pooling_terms(original, [plain[index] for index in places])
        return terms

    @abstractmethod
    def model_inputs(self, prepared: Sequence[Any], device: torch.device) -> Sequence[NDArray[Any]]:
        """Return each input as the integers that the model reads: token IDs or pixels."""

    @abstractmethod
    def embed(self, raw: Sequence[NDArray[Any]], device: torch.device) -> Iterator[HiddenStates]:
        """Yield the first layer's input, in batches of a size that suits the device."""

    @abstractmethod
    def pooling_terms(self, batch: HiddenStates, views: Sequence[View]) -> Tensor:
        """Return [positions, views, width], what each position adds to its input's views."""
