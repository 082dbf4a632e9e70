"""Few-shot adaptation from meta-learned initializations.

The public names are imported on first use, so that `import kshot` does not load PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kshot import client
    from kshot.client import AsyncClient, Client, ClientError
    from kshot.estimators import FewShotClassifier, FewShotRegressor
    from kshot.local_model import LocalModel, load
    from kshot.meta_learner import MetaLearner
    from kshot.models.errors import KshotError

__all__ = [
    "AsyncClient",
    "Client",
    "ClientError",
    "FewShotClassifier",
    "FewShotRegressor",
    "KshotError",
    "LocalModel",
    "MetaLearner",
    "client",
    "load",
]
_MODULES = {
    "AsyncClient": "kshot.client",
    "Client": "kshot.client",
    "ClientError": "kshot.client",
    "FewShotClassifier": "kshot.estimators",
    "FewShotRegressor": "kshot.estimators",
    "KshotError": "kshot.models.errors",
    "LocalModel": "kshot.local_model",
    "MetaLearner": "kshot.meta_learner",
    "load": "kshot.local_model",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("kshot")
    if name == "client":
        return import_module("kshot.client")
    if name not in _MODULES:
        raise AttributeError(f"module 'kshot' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
