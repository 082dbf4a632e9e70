"""scikit-learn estimators that adapt an initialization in this process."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from kshot.client import Prediction, Quality
from kshot.client.inputs import ROLES, as_examples, plain, whole
from kshot.local_model import LocalModel, read_item, set_up
from kshot.models.artifacts.initialization import Initialization, shipped
from kshot.models.columns.inference import ColumnType
from kshot.models.errors import InputError
from kshot.models.examples import Example, Label, check_labels, check_number, each
from kshot.models.inference.adaptation import Task, adapt, check_options, input_checker
from kshot.models.modalities import MODALITIES
from kshot.models.task_options import Priors, TaskOptions

CACHED_INITIALIZATIONS = 4


@lru_cache(CACHED_INITIALIZATIONS)
def parse_initialization(content: bytes, device: torch.device) -> Initialization:
    """The folds of a cross-validation share one initialization, and so one loaded encoder."""
    return Initialization.from_bytes(content, device)


def find_initialization(name: str | Path, device: str) -> Initialization:
    if not (path := shipped().get(str(name), Path(name))).is_file():
        raise InputError(f"{name} is neither a file nor one of {', '.join(shipped())}")
    return parse_initialization(path.read_bytes(), set_up(device))


class FewShotEstimator(BaseEstimator):  # type: ignore[misc]
    """`X` holds texts, images or table rows, in any form that the client takes.

    `initialization` is a shipped one's name or a file. By default it follows the kind of input.
    After `fit`, `model_` is the `LocalModel`, and `quality_` holds the held-out scores.
    """

    initialization: str | Path | None
    device: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        accepted = tags.input_tags
        accepted.string = accepted.dict = accepted.categorical = True
        accepted.allow_nan = accepted.sparse = accepted.one_d_array = True
        return tags

    def _adapt(self, X: Any, field: str, answers: Sequence[Any], options: TaskOptions) -> None:
        items = as_examples(X, "X")
        if not items or len(items) != len(answers):
            raise InputError(f"X has {len(items)} inputs, and y has {len(answers)} answers")
        kind = next(name for name in items[0] if name not in ROLES)
        if kind not in MODALITIES:
            raise InputError(f"an input is one of {', '.join(MODALITIES)}, not {kind}", "X[0]")
        inputs = each(lambda item: read_item(MODALITIES[kind], item), items, "X")
        name = self.initialization or MODALITIES[kind].choose_initialization(inputs)
        initialization = find_initialization(name, self.device)
        if (card := initialization.card).kind != kind:
            raise InputError(f"{card.name} takes {card.kind}, not {kind}", "X")
        each(input_checker(initialization, inputs[0]), inputs, "X")
        check_options(initialization, options, inputs)
        examples = [
            Example(value, id=item.get("id", str(number)), **{field: answer})
            for number, (item, value, answer) in enumerate(zip(items, inputs, answers, strict=True))
        ]
        ((model, report),) = adapt(initialization, [Task(examples, options)])
        self.model_ = LocalModel(model)
        self.quality_ = report["quality"] and Quality(report["quality"])
        if kind == "features":
            self.n_features_in_ = len(inputs[0])

    def _predictions(self, X: Any) -> list[Prediction]:
        check_is_fitted(self, "model_")
        return self.model_.predict(X)


class FewShotClassifier(ClassifierMixin, FewShotEstimator):  # type: ignore[misc]
    """`priors`, `descriptions` and `column_types` are the task options of those names."""

    def __init__(
        self,
        initialization: str | Path | None = None,
        *,
        priors: Priors = "observed",
        descriptions: Mapping[Label, str] | None = None,
        column_types: Mapping[str, ColumnType] | None = None,
        device: str = "auto",
    ) -> None:
        self.initialization = initialization
        self.priors = priors
        self.descriptions = descriptions
        self.column_types = column_types
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        check_classification_targets(y := column_or_1d(y, warn=True))
        self.classes_ = np.unique(y)
        check_labels(labels := as_labels(y), "y")
        priors = self.priors if isinstance(self.priors, str) else by_label(self.priors)
        if isinstance(priors, str) and priors not in ("observed", "equal"):
            raise InputError("must be observed, equal, or a share for each label", "priors")
        options = TaskOptions(
            "classification",
            by_label(self.descriptions or {}),
            priors,
            plain(self.column_types or {}),
        )
        self._adapt(X, "label", labels, options)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probabilities [n, classes], in the order of `classes_`."""
        found = [{s["label"]: s["probability"] for s in p["scores"]} for p in self._predictions(X)]
        labels = as_labels(self.classes_)
        rows = [[scores[label] for label in labels] for scores in found]
        probabilities = np.array(rows).reshape(len(rows), len(labels))
        return np.asarray(probabilities / probabilities.sum(1, keepdims=True))

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[best])


def as_labels(values: Any) -> list[Label]:
    return [whole(plain(value)) for value in values]


def by_label(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return dict(zip(map(str, as_labels(mapping)), mapping.values(), strict=True))


class FewShotRegressor(RegressorMixin, FewShotEstimator):  # type: ignore[misc]
    """`column_types` is the task option of that name."""

    def __init__(
        self,
        initialization: str | Path | None = None,
        *,
        column_types: Mapping[str, ColumnType] | None = None,
        device: str = "auto",
    ) -> None:
        self.initialization = initialization
        self.column_types = column_types
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        each(check_number, targets := column_or_1d(y, dtype=float, warn=True).tolist(), "y")
        options = TaskOptions("regression", column_types=plain(self.column_types or {}))
        self._adapt(X, "target", targets, options)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the values [n], and their standard deviations [n], NaN if the learner has none."""
        predictions = self._predictions(X)
        values = np.array([each.value for each in predictions], float)
        return (values, np.array([p.stddev for p in predictions], float)) if return_std else values
