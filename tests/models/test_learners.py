from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from kshot.models.episodes import Episode, Support, stack_episodes
from kshot.models.learners import LEARNERS
from kshot.models.learners.gradient.maml import MAML
from kshot.models.learners.network import NetworkLearner
from kshot.models.networks import build_network
from kshot.models.task_types.classification import CLASSIFICATION
from kshot.models.task_types.regression import REGRESSION

ON_NETWORKS = sorted(
    name for name, each in LEARNERS.items() if issubclass(each, NetworkLearner) and name != "llama"
)
ALPHA = 0.1


def learner_of(name, network, **settings):
    settings = {"steps": 2, "step_size": ALPHA} | settings
    learner = LEARNERS[name](
        network=network, **settings if issubclass(LEARNERS[name], MAML) else {}
    )
    torch.manual_seed(0)
    theta = {k: (w + 0.05 * torch.randn_like(w)).double() for k, w in learner.initial().items()}
    return learner, theta


def convolutional(name):
    return learner_of(name, build_network({"name": "omniglot", "shape": [1, 12, 12], "width": 4}))


def labelled(shots, shape=(1, 12, 12)):
    classes = torch.arange(len(shots)).repeat_interleave(torch.tensor(shots))
    return Support.of(
        CLASSIFICATION, torch.randn(len(classes), *shape).double(), F.one_hot(classes).double()
    )


def numbered(count):
    return Support.of(REGRESSION, torch.randn(count, 3).double(), torch.randn(count, 1).double())


def meta_gradient(learner, theta, episode):
    return torch.func.grad(lambda theta: learner.loss(theta, episode))(theta)


@dataclass
class Fixed:
    """No weights of its own, so that a learner's head is plain linear regression."""

    width = 3
    vectorizes = True

    def initial(self):
        return {}

    def __call__(self, weights, x, normalize):
        return x


def as_vector(head, prefix=""):
    return torch.cat([head[f"{prefix}head.weight"][0], head[f"{prefix}head.bias"]])


def slope(w, part):
    """The gradient of mean squared error, and its Hessian."""
    x = F.pad(part.x, (0, 1), value=1)
    return 2 * x.T @ (x @ w - part.y[:, 0]) / len(x), 2 * x.T @ x / len(x)


def descend(w, part, steps, alpha=ALPHA):
    for _ in range(steps):
        w = w - alpha * slope(w, part)[0]
    return w


@pytest.mark.parametrize("name", sorted(set(ON_NETWORKS) - {"fomaml", "reptile"}))
def test_the_meta_gradient_agrees_with_finite_differences(name):
    learner, theta = convolutional(name)
    episode = Episode(labelled([1, 3, 2]), labelled([2, 2, 2]))
    gradient = meta_gradient(learner, theta, episode)
    for key, weight in theta.items():
        direction = torch.randn_like(weight)
        up, down = (
            learner.loss(theta | {key: weight + h * direction}, episode) for h in (1e-7, -1e-7)
        )
        assert_close((gradient[key] * direction).sum(), (up - down) / 2e-7, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["maml", "fomaml", "anil", "reptile", "pooled"])
def test_updates_agree_with_their_closed_forms_on_linear_regression(name):
    learner, theta = learner_of(name, Fixed())
    episode, w = Episode(numbered(6), numbered(5)), as_vector(theta)
    phi = descend(w, episode.support, 2)
    through_steps = (torch.eye(4) - ALPHA * slope(w, episode.support)[1]).matrix_power(2)
    expected = {
        "maml": through_steps @ slope(phi, episode.query)[0],
        "anil": through_steps @ slope(phi, episode.query)[0],
        "fomaml": slope(phi, episode.query)[0],
        "reptile": w - phi,
        "pooled": slope(w, episode.query)[0],
    }
    assert_close(as_vector(learner.adapt(theta, episode.support).weights), phi)
    assert_close(as_vector(meta_gradient(learner, theta, episode)), expected[name])


def test_meta_sgd_takes_a_step_of_its_own_size_for_each_weight():
    learner, theta = learner_of("meta-sgd", Fixed(), steps=1)
    support = numbered(6)
    expected = descend(as_vector(theta), support, 1, as_vector(theta, "alpha."))
    assert_close(as_vector(learner.adapt(theta, support).weights), expected)


@pytest.mark.parametrize("name", ["protonet", "proto-maml"])
def test_prototypes_give_the_softmax_of_squared_distances(name):
    learner, theta = learner_of(name, Fixed(), steps=0)
    support, x = labelled([1, 4], (3,)), torch.randn(5, 3).double()
    means = torch.stack([support.x[:1].mean(0), support.x[1:].mean(0)])
    logits = learner.predict(theta, learner.adapt(theta, support), x).values
    assert_close(logits.softmax(1), (-torch.cdist(x, means).square()).softmax(1))


def test_bayes_linear_is_the_gaussian_process_of_its_prior():
    learner, theta = learner_of("bayes-linear", Fixed())
    support, x = numbered(6), torch.randn(4, 3).double()
    own, asked = learner.basis(theta, support.x), learner.basis(theta, x)
    gain = asked @ own.T @ torch.linalg.inv(own @ own.T + learner.noise(theta) * torch.eye(6))
    before = [F.pad(rows, (0, 1), value=1) @ as_vector(theta) for rows in (support.x, x)]
    phi = learner.adapt(theta, support)
    output = learner.predict(theta, phi, x)
    assert_close(output.values[:, 0], before[1] + gain @ (support.y[:, 0] - before[0]))
    assert_close(
        output.stddev.square(),
        (asked @ asked.T - gain @ own @ asked.T).diag() + learner.noise(theta),
    )
    without_first = learner.adapt(theta, support.rows(slice(1, None)))
    assert_close(phi.loo_outputs[:1], learner.predict(theta, without_first, support.x[:1]).values)


@pytest.mark.parametrize("name", ON_NETWORKS)
def test_a_padded_batch_agrees_with_one_task_at_a_time(name):
    learner, theta = convolutional(name)
    supports, x = (
        [labelled(shots) for shots in ([1, 3, 2], [4, 4], [2, 1, 1, 2])],
        labelled([3, 3]).x,
    )
    for support, phi in zip(supports, learner.adapt_batch(theta, supports), strict=True):
        alone = learner.predict(theta, learner.adapt(theta, support), x).values.softmax(1)
        assert_close(learner.predict(theta, phi, x).values.softmax(1)[:, : alone.shape[1]], alone)


@pytest.mark.parametrize("name", sorted(set(ON_NETWORKS) - {"reptile"}))
def test_a_batch_loses_the_mean_of_its_tasks(name):
    learner, theta = convolutional(name)
    episodes = [
        Episode(labelled(shots), labelled([2] * len(shots))) for shots in ([1, 3, 2], [2, 2])
    ]
    expected = torch.stack([learner.loss(theta, episode) for episode in episodes]).mean()
    assert_close(learner.batch_loss(theta, stack_episodes(episodes)), expected)


@given(st.sampled_from(ON_NETWORKS), st.lists(st.integers(1, 3), min_size=2, max_size=5))
def test_orders_of_examples_and_labels_and_other_queries_change_nothing(name, shots):
    learner, theta = convolutional(name)
    support, x = labelled(shots), labelled([3, 3]).x
    expected = learner.predict(theta, learner.adapt(theta, support), x).values
    rows, classes = torch.randperm(sum(shots)), torch.randperm(len(shots))
    shuffled = learner.adapt(
        theta, Support.of(CLASSIFICATION, support.x[rows], support.y[rows][:, classes])
    )
    assert_close(learner.predict(theta, shuffled, x[2:3]).values, expected[2:3, classes])


def test_an_operators_module_with_batch_norm_does_not_mix_queries(tmp_path, monkeypatch):
    source = (
        "from torch import nn\ndef net(): return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))"
    )
    (tmp_path / "models.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KSHOT_ALLOWED", "models")
    learner, theta = learner_of("maml", build_network({"name": "models:net", "shape": [3]}))
    phi, x = learner.adapt(theta, numbered(5)), numbered(4).x
    assert not torch.equal(phi.weights["body.0.weight"], theta["body.0.weight"])
    assert_close(
        learner.predict(theta, phi, x[:1]).values, learner.predict(theta, phi, x).values[:1]
    )
