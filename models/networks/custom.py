"""A user's own PyTorch module as a network."""

import copy
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm

from kshot.models.artifacts import allowlist
from kshot.models.episodes import Params
from kshot.models.errors import KshotError
from kshot.models.networks.base import Normalizer


class SupportNorm(nn.Module):
    """It replaces a batch norm layer, which would mix queries or keep running statistics."""

    def __init__(self, layer: str, replaced: _BatchNorm) -> None:
        super().__init__()
        self.layer = layer
        self.weight = replaced.weight
        self.bias = replaced.bias
        self.normalize = Normalizer()

    def forward(self, h: Tensor) -> Tensor:
        shift = h.new_zeros(h.shape[1]) if self.bias is None else self.bias
        return self.normalize(self.layer, h, self.weight, shift)


def load_module(name: str) -> nn.Module:
    """Call the `module:factory` that `name` gives. The module may be in the current folder."""
    module_name, _, factory = name.partition(":")
    allowlist.require("module", module_name, name)
    sys.path.insert(0, folder := str(Path.cwd()))
    try:
        module: nn.Module = getattr(import_module(module_name), factory)()
    except (ImportError, AttributeError) as error:
        raise KshotError(f"the network {name} can't be loaded: {error}") from error
    finally:
        sys.path.remove(folder)
    return module


class ModuleNetwork:
    """A copy of an `nn.Module` as a pure function of its trainable parameters.

    Its batch norm layers use the support set's statistics. Its dropout is off, except in the
    copy that `in_training_mode` returns.
    """

    def __init__(self, module: nn.Module, width: int, vectorizes: bool = False) -> None:
        """A `width` of 0 leaves the output's shape as it is. Not every module works in `vmap`."""
        self.module, self.width, self.vectorizes = copy.deepcopy(module).eval(), width, vectorizes
        for layer, child in list(self.module.named_modules()):
            if isinstance(child, _BatchNorm):
                self.module.set_submodule(layer, SupportNorm(layer, child))
        # `functional_call` swaps the module's weights for a while, so each thread has a copy.
        self.local = threading.local()

    @classmethod
    def checked(cls, module: nn.Module, shape: Sequence[int], name: str) -> "ModuleNetwork":
        """Return the network after measuring its width on inputs of this shape."""
        try:
            with torch.no_grad():
                width = module.eval()(torch.zeros(2, *shape))[0].numel()
        except RuntimeError as error:
            message = f"the network {name} doesn't take inputs of shape {list(shape)}: {error}"
            raise KshotError(message) from error
        # A stored initialization must hold every parameter, since the factory draws new ones.
        return cls(module.requires_grad_(), width)

    def in_training_mode(self) -> "ModuleNetwork":
        network = ModuleNetwork(self.module, self.width, self.vectorizes)
        network.module.train()
        return network

    def initial(self) -> Params:
        named = self.module.named_parameters()
        return {f"body.{name}": w.detach().clone() for name, w in named if w.requires_grad}

    def __call__(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        if not hasattr(self.local, "module"):
            self.local.module = copy.deepcopy(self.module)
        module = self.local.module
        own = {
            name: weights.get(f"body.{name}", tensor).to(x.device)
            for name, tensor in (*module.named_parameters(), *module.named_buffers())
        }
        for child in module.modules():
            if isinstance(child, SupportNorm):
                child.normalize = normalize
        outputs: Tensor = functional_call(module, own, (x,))
        return outputs.reshape(len(x), -1) if self.width or outputs.dim() == 1 else outputs
