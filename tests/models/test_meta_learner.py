"""The library for researchers, against plain PyTorch written out by hand."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import kshot
from kshot.models.learners import LEARNERS

PAGE = Path(__file__).parents[2] / "docs" / "library.md"
WITHOUT_HEAD = ["maml", "fomaml", "meta-sgd", "reptile", "pooled", "mixture", "dp-mixture"]
WITH_HEAD = [*WITHOUT_HEAD, "anil", "protonet", "proto-maml", "bayes-linear", "llama"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def episode(ways=3, shots=2):
    y = torch.arange(ways).repeat(2 * shots)
    x = 2 * torch.randn(ways, 4)[y] + torch.randn(len(y), 4)
    return x[: len(y) // 2], y[: len(y) // 2], x[len(y) // 2 :], y[len(y) // 2 :]


def test_the_manuals_examples_run_and_learn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), names)
    tasks = [next(names["waves"]()) for _ in range(50)]

    def error(learner):
        return sum(F.mse_loss(learner.adapt(x, y)(a), b) for x, y, a, b in tasks) / len(tasks)

    untrained = kshot.MetaLearner(names["network"], steps=2, step_size=0.01)
    assert error(names["maml"]) < 0.4 * error(untrained)
    assert error(names["again"]) == error(names["maml"])
    x, y, new_x, new_y = next(names["clusters"](8))
    assert (names["protonet"].adapt(x, y)(new_x).argmax(1) == new_y).float().mean() > 0.6


@pytest.mark.parametrize("vectorize", [False, True])
def test_the_meta_gradient_of_a_users_loss_is_that_of_maml_written_by_hand(vectorize):
    module, loss = nn.Linear(4, 2).double(), F.smooth_l1_loss
    episodes = [[torch.randn(5, width).double() for width in (4, 2, 4, 2)] for _ in range(2)]
    learner = kshot.MetaLearner(module, loss=loss, steps=1, step_size=0.3, vectorize=vectorize)
    learner.loss(episodes).backward()
    for x, y, new_x, new_y in episodes:
        weights = list(module.parameters())
        slopes = torch.autograd.grad(loss(module(x), y), weights, create_graph=True)
        moved = [weight - 0.3 * slope for weight, slope in zip(weights, slopes, strict=True)]
        (loss(F.linear(new_x, *moved), new_y) / 2).backward()
    assert_close([w.grad for w in learner.parameters()], [w.grad for w in module.parameters()])


@pytest.mark.parametrize(
    ("name", "features"), [(n, None) for n in WITHOUT_HEAD] + [(n, 3) for n in WITH_HEAD]
)
def test_every_learner_trains_a_module_on_episodes_of_any_size(name, features):
    module = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 3))
    original = {key: value.clone() for key, value in module.state_dict().items()}
    settings = {} if name in ("protonet", "bayes-linear") else {"steps": 2}
    learner = kshot.MetaLearner(module, name, features=features, **settings)
    before, losses = [w.detach().clone() for w in learner.parameters()], []
    episodes = [episode(shots=shots) for shots in (2, 2, 2, 3, 2)]
    learner.fit(episodes, steps=10, tasks=2, callback=lambda step, loss: losses.append(loss))
    x, y, new_x, _ = episode()
    assert len(losses) == 3 and torch.tensor(losses).isfinite().all()
    assert not all(map(torch.equal, before, learner.parameters()))
    assert learner.adapt(x, y)(new_x).shape == (6, 3)
    assert_close(module.state_dict(), original)


def test_every_learner_is_either_supported_or_refused_with_the_reason():
    for name in LEARNERS.keys() - WITH_HEAD:
        with pytest.raises(kshot.KshotError, match="its own model"):
            kshot.MetaLearner(nn.Linear(4, 3), name, features=3)
    with pytest.raises(kshot.KshotError, match="`features`"):
        kshot.MetaLearner(nn.Linear(4, 3), "anil")


def test_dropout_is_on_in_training_only():
    learner = kshot.MetaLearner(nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 3)))
    x, y, new_x, _ = task = episode()
    assert learner.loss([task]) != learner.loss([task])
    assert torch.equal(learner.adapt(x, y)(new_x), learner.adapt(x, y)(new_x))


def test_batch_norm_uses_the_support_sets_statistics():
    x, y, new_x, _ = episode()
    model = kshot.MetaLearner(nn.Sequential(nn.BatchNorm1d(4)), steps=0).adapt(x, y)
    assert_close(model(new_x[:1]), (new_x[:1] - x.mean(0)) / (x.var(0, False) + 1e-3).sqrt())


def test_frozen_parameters_are_left_alone():
    frozen = nn.Linear(4, 4).requires_grad_(False)
    learner = kshot.MetaLearner(nn.Sequential(frozen, nn.Linear(4, 3))).fit([episode()], 1)
    assert sorted(learner.theta) == ["body.1.bias", "body.1.weight"]


def test_outputs_and_answers_can_have_any_shape():
    learner = kshot.MetaLearner(nn.Conv2d(1, 3, 1), loss=F.cross_entropy, step_size=1.0, steps=20)
    x = torch.randn(2, 1, 5, 5)
    y = (x[:, 0] > 0).long()
    assert (learner.fit([(x, y, x, y)], 1).adapt(x, y)(x).argmax(1) == y).float().mean() > 0.9
