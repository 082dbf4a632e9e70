import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from kshot.models.artifacts.initialization import Initialization, shipped
from kshot.models.episodes import Support
from kshot.models.learners.kernel.kernel_ridge import gram
from kshot.models.task_types.classification import CLASSIFICATION
from kshot.models.task_types.regression import REGRESSION

TEXT = Initialization.from_bytes(shipped()["text"].read_bytes())
TABULAR = Initialization.from_bytes(shipped()["tabular"].read_bytes())


def clusters(shots, seed=0):
    torch.manual_seed(seed)
    centres = torch.randn(len(shots), *TEXT.card.network["shape"])
    classes = torch.arange(len(shots)).repeat_interleave(torch.tensor(shots))
    x, names = (
        F.normalize(c + 2 * torch.randn_like(c), dim=-1) for c in (centres[classes], centres)
    )
    return Support.of(CLASSIFICATION, x, F.one_hot(classes).float(), names=names)


def test_held_out_answers_are_those_of_solving_without_the_example():
    torch.manual_seed(0)
    x = torch.randn(12, 3)
    y = x[:, :1].sin() + 0.3 * torch.randn(12, 1)
    phi = TABULAR.learner.adapt(TABULAR.theta, Support.of(REGRESSION, x, y))
    rows = TABULAR.learner.kernel.features(phi, x)
    kernel, targets = gram(phi, rows, rows).double(), ((y - phi["level"]) / phi["spread"]).double()
    ridge = ((targets - kernel @ phi["weights"].double()) / phi["weights"]).median()
    solved = torch.linalg.solve(kernel[1:, 1:] + ridge * torch.eye(11), targets[1:])
    expected = phi["level"] + phi["spread"] * (kernel[0, 1:] @ solved).float()
    assert_close(phi["held_out"][0], expected, atol=1e-3, rtol=1e-3)


@given(st.lists(st.integers(1, 4), min_size=2, max_size=6), st.integers(0, 99))
def test_label_order_and_other_queries_change_nothing(shots, seed):
    learner, theta, support = TEXT.learner, TEXT.theta, clusters(shots, seed)
    x, order = clusters([2, 2], seed + 1).x, torch.randperm(len(shots))
    expected = learner.predict(theta, learner.adapt(theta, support), x)
    reordered = Support.of(
        CLASSIFICATION, support.x, support.y[:, order], names=support.names[order]
    )
    output = learner.predict(theta, learner.adapt(theta, reordered), x[:1])
    assert_close(output.values.softmax(1), expected.values.softmax(1)[:1, order], atol=1e-4, rtol=0)
    assert_close(output.novelty, expected.novelty[:1], atol=1e-3, rtol=0)


def test_a_thousand_classes_are_told_apart():
    support = clusters([1] * 1000)
    phi = TEXT.learner.adapt(TEXT.theta, support)
    logits = TEXT.learner.predict(TEXT.theta, phi, support.x[:50]).values
    assert logits.argmax(1).tolist() == list(range(50))
    assert logits.softmax(1).amax(1).min() > 0.5
