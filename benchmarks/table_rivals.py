"""Draws of rows from real tables, and the answers of a random forest and CatBoost to them."""

import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from skrub import TableVectorizer

DRAWS = {10: 6, 30: 5, 200: 2, 1000: 1}
"""The number of draws for each number of rows. CatBoost's running time keeps them few."""
MAX_QUERIES = 500
RIVALS = ("Random forest", "CatBoost")


@dataclass(frozen=True)
class Draw:
    """A random support set and other rows of the same table as queries."""

    name: str
    support: pd.DataFrame
    queries: pd.DataFrame
    answer: str
    """The column to predict: `label` or `target`."""
    labels: list[str]
    """All labels of the table, including any that the support set lacks."""

    @classmethod
    def of(cls, path: Path, size: int, number: int) -> "Draw":
        """Draw `size` rows, or two thirds of a smaller table, with at least two answers."""
        frame = pd.read_parquet(path)
        answer = "label" if "label" in frame else "target"
        rng, count = np.random.default_rng([size, number]), min(size, 2 * len(frame) // 3)
        frame = frame.iloc[rng.permutation(len(frame))]
        while frame[answer][:count].nunique() < 2:
            frame = frame.iloc[rng.permutation(len(frame))]
        labels = sorted(frame[answer].unique()) if answer == "label" else []
        queries = frame[count : count + MAX_QUERIES]
        return cls(f"{path.stem}-{size}-{number}", frame[:count], queries, answer, labels)

    def truth(self, rows: pd.DataFrame) -> np.ndarray:
        """Return one-hot labels [n, classes] or targets [n, 1]."""
        answers = rows[self.answer].to_numpy()[:, None]
        return (answers == np.array(self.labels) if self.labels else answers).astype(float)

    def skill(self, predictions: np.ndarray) -> float:
        """Return R², or one minus the Brier score over that of the base rate, in points."""
        truth = self.truth(self.queries)
        return 100 * (1 - np.square(predictions - truth).mean(0).sum() / truth.var(0).sum())


def run_rivals(draw: Draw) -> dict[str, np.ndarray]:
    """Fit both rivals with their defaults, on one thread, and predict the queries."""
    vectorizer, y = TableVectorizer(), draw.support[draw.answer].to_numpy()
    with warnings.catch_warnings(action="ignore"):
        x = vectorizer.fit_transform(draw.support.drop(columns=draw.answer)).to_numpy()
        queries = vectorizer.transform(draw.queries.drop(columns=draw.answer)).to_numpy()
    forest = RandomForestClassifier if draw.labels else RandomForestRegressor
    boosting = CatBoostClassifier if draw.labels else CatBoostRegressor
    models = forest(random_state=0), boosting(thread_count=1, verbose=0, allow_writing_files=False)
    results = {}
    for name, model in zip(RIVALS, models, strict=True):
        started = time.process_time()
        model.fit(x, y)
        results[f"{name} seconds"] = np.array(time.process_time() - started)
        if draw.labels:
            positions = np.array(model.classes_)[:, None] == np.array(draw.labels)
            results[name] = model.predict_proba(queries) @ positions
        else:
            results[name] = model.predict(queries)[:, None]
    return results


def rival_results(draw: Draw, cache: Path) -> dict[str, np.ndarray]:
    """Return the rivals' predictions and fitting times, which are computed once for each draw."""
    path = cache / f"{draw.name}.npz"
    if not path.exists():
        np.savez(path, **run_rivals(draw))
    return dict(np.load(path))
