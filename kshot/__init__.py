"""Few-shot adaptation from meta-learned initializations.

The public names are imported on first use, so that `import kshot` does not load PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kshot.meta_learner import MetaLearner
    from kshot.models.errors import KshotError

__all__ = ["KshotError", "MetaLearner"]
_MODULES = {"KshotError": "kshot.models.errors", "MetaLearner": "kshot.meta_learner"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("kshot")
    if name not in _MODULES:
        raise AttributeError(f"module 'kshot' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
