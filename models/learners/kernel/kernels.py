"""The kernels of the `kernel-ridge` learner, by the name that a card gives them."""

from collections.abc import Callable

from kshot.models.examples import Json
from kshot.models.learners.kernel.base import Kernel
from kshot.models.learners.kernel.table import TableKernel
from kshot.models.learners.kernel.views import ViewKernel

KERNELS: dict[str, Callable[..., Kernel]] = {"views": ViewKernel, "table": TableKernel}


def build_kernel(spec: Json) -> Kernel:
    settings = dict(spec)
    return KERNELS[settings.pop("name")](**settings)
