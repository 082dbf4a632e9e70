"""The kernels of the `kernel-ridge` learner, by the name that a card gives them."""

from collections.abc import Callable

from models.card import Json
from models.kernels.base import Kernel
from models.kernels.table import TableKernel
from models.kernels.views import ViewKernel

KERNELS: dict[str, Callable[..., Kernel]] = {"views": ViewKernel, "table": TableKernel}


def build_kernel(spec: Json) -> Kernel:
    settings = dict(spec)
    return KERNELS[settings.pop("name")](**settings)
