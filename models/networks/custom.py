"""An operator's own PyTorch module as a network."""

import copy
import sys
import threading
from collections.abc import Sequence
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm

from kshot.models.episodes import Params
from kshot.models.errors import KshotError
from kshot.models.networks.base import Normalizer


class SupportNorm(nn.Module):
    """Stands in for a batch norm layer, which would mix queries or keep running statistics."""

    def __init__(self, layer: str, replaced: _BatchNorm) -> None:
        super().__init__()
        self.layer = layer
        self.weight = replaced.weight
        self.bias = replaced.bias
        self.normalize = Normalizer()

    def forward(self, h: Tensor) -> Tensor:
        shift = h.new_zeros(h.shape[1]) if self.bias is None else self.bias
        return self.normalize(self.layer, h, self.weight, shift)


def load_module(name: str) -> ModuleType:
    """Import `name`, looking in the current folder first.

    A file there is loaded under a private name, as it may well be called `models.py`.
    """
    stem = Path(*name.split("."))
    for path in (stem.with_suffix(".py"), stem / "__init__.py"):
        spec = util.spec_from_file_location(f"_kshot_network_{name.replace('.', '_')}", path)
        if path.is_file() and spec and spec.loader:
            module = sys.modules[spec.name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return import_module(name)


class CustomNetwork:
    """`module:factory`, where `factory()` gives an `nn.Module` from inputs to features."""

    # Nothing is known of its operations, and not all have a batching rule.
    vectorizes = False

    def __init__(self, name: str, shape: Sequence[int]) -> None:
        module_name, _, factory = name.partition(":")
        try:
            self.module: nn.Module = getattr(load_module(module_name), factory)().eval()
        except (ImportError, AttributeError) as error:
            raise KshotError(f"the network {name} can't be loaded: {error}") from error
        try:
            with torch.no_grad():
                self.width: int = self.module(torch.zeros(2, *shape))[0].numel()
        except RuntimeError as error:
            message = f"the network {name} doesn't take inputs of shape {list(shape)}: {error}"
            raise KshotError(message) from error
        for layer, child in list(self.module.named_modules()):
            if isinstance(child, _BatchNorm):
                self.module.set_submodule(layer, SupportNorm(layer, child))
        # `functional_call` swaps the module's weights for a while, so each thread has a copy.
        self.local = threading.local()

    def initial(self) -> Params:
        named = self.module.named_parameters()
        return {f"body.{name}": weight.detach().clone() for name, weight in named}

    def __call__(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        own = {name: weights[f"body.{name}"] for name, _ in self.module.named_parameters()}
        own |= {name: buffer.to(x.device) for name, buffer in self.module.named_buffers()}
        if not hasattr(self.local, "module"):
            self.local.module = copy.deepcopy(self.module)
        for child in self.local.module.modules():
            if isinstance(child, SupportNorm):
                child.normalize = normalize
        features: Tensor = functional_call(self.local.module, own, (x,))
        return features.flatten(1)
