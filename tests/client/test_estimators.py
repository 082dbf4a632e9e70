import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kshot
from harness.samples import texts

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 3))


def test_a_classifier_works_in_a_pipeline_under_cross_validation():
    pipeline = make_pipeline(StandardScaler(), kshot.FewShotClassifier(priors="equal"))
    y = np.where(X[:, 0] > 0, 10, 2)
    assert cross_val_score(pipeline, X, y, cv=2, scoring="roc_auc").min() > 0.9
    copy = clone(pipeline)
    assert copy.get_params()["fewshotclassifier__priors"] == "equal"
    with pytest.raises(NotFittedError):
        copy[-1].predict(X)


def test_a_regressor_takes_a_data_frame_and_survives_an_export_and_a_copy(tmp_path):
    frame = pd.DataFrame({"size": X[:, 0], "area": np.where(X[:, 1] > 0, "north", "south")})
    y = 3 * X[:, 0] + 5 * (X[:, 1] > 0)
    model = kshot.FewShotRegressor().fit(frame[:30], y[:30])
    values, stddevs = model.predict(frame[30:], return_std=True)
    assert model.score(frame[30:], y[30:]) > 0.9
    assert (stddevs > 0).all()
    assert pickle.loads(pickle.dumps(model)).predict(frame[30:]) == pytest.approx(values)
    loaded = kshot.load(model.model_.export(tmp_path / "task"))
    assert [each.value for each in loaded.predict(frame[30:])] == pytest.approx(values)


def test_texts_are_classified_and_probabilities_follow_the_order_of_classes():
    frame = pd.DataFrame(texts()[::-1])
    model = kshot.FewShotClassifier().fit(frame["text"], frame["label"])
    queries = ["I cannot sign in", "you billed me two times"]
    assert model.predict(queries).tolist() == ["login", "billing"]
    assert model.predict_proba(queries).argmax(1).tolist() == [2, 0]
    assert model.quality_.accuracy > 0.5


def test_booleans_and_sparse_rows_come_back_in_the_callers_types():
    predicted = kshot.FewShotClassifier().fit(sparse.csr_array(X), X[:, 0] > 0).predict(X)
    assert predicted.dtype == bool
    assert (predicted == (X[:, 0] > 0)).mean() > 0.9


@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        (kshot.FewShotClassifier(), [1] * 40, "two labels"),
        (kshot.FewShotClassifier(), [0, 1], "40 inputs"),
        (kshot.FewShotClassifier("text"), [0, 1] * 20, "takes text"),
        (kshot.FewShotRegressor(), [np.nan] * 40, r"y\[0\]"),
    ],
)
def test_unusable_data_gets_a_message(model, y, words):
    with pytest.raises(kshot.KshotError, match=words):
        model.fit(X, y)
