from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from kshot.models.artifacts.initialization import CPU, Initialization, shipped
from kshot.models.data.sampling.samplers import EpisodeSpec
from kshot.models.data.synthetic.families import FAMILIES
from kshot.models.episodes import Support
from kshot.models.evaluation import scoring
from kshot.models.learners.bayesian import kfac
from kshot.models.learners.bayesian.llama import LLAMA
from kshot.models.learners.bayesian.mixture import component
from kshot.models.networks import build_network
from kshot.models.networks.base import Normalizer
from kshot.models.task_types.classification import CLASSIFICATION
from kshot.models.task_types.regression import REGRESSION
from kshot.models.training.options import TrainOptions
from kshot.models.training.setup import prepare_training, run_training


def random_factors():
    torch.manual_seed(0)
    a, g = (
        torch.randn(4, 2).double(),
        torch.randn(3, 2).double(),
    )  # Singular, as few shots make them.
    layer = kfac.Factors(a @ a.T, g @ g.T)
    return layer, torch.kron(layer.gradients, layer.inputs) + 0.1 * torch.eye(12).double()


def test_the_log_determinant_is_that_of_the_dense_matrix():
    layer, dense = random_factors()
    assert_close(kfac.log_determinant(layer, 0.1), dense.logdet())


def test_the_sampler_has_the_dense_matrixs_inverse_as_its_covariance():
    layer, dense = random_factors()
    (inputs, right), (gradients, left) = map(torch.linalg.eigh, layer)
    root = kfac.sample(
        left, right, torch.outer(gradients, inputs) + 0.1, torch.eye(12).double().view(12, 3, 4)
    )
    assert_close(root.flatten(1).T @ root.flatten(1), dense.inverse())


@pytest.mark.parametrize(
    ("network", "layer"),
    [
        ({"name": "mlp", "shape": [2], "hidden": [3]}, "dense0"),
        ({"name": "omniglot", "shape": [1, 16, 16], "width": 3}, "conv3"),
    ],
)
def test_with_one_example_at_one_position_the_factors_give_the_exact_fisher(network, layer):
    torch.manual_seed(1)
    learner = LLAMA(network=build_network(network), steps=2, step_size=0.5)
    theta = {name: w.double() + 3 * ("shift" in name) for name, w in learner.initial().items()}
    support = Support.of(
        CLASSIFICATION,
        torch.randn(6, *network["shape"]).double(),
        F.one_hot(torch.arange(6) % 3).double(),
    )
    phi, one = learner.adapt(theta, support), support.rows(slice(1))
    names = [name for name in (f"{layer}.weight", f"{layer}.bias") if name in phi.weights]

    def log_p(own):
        return learner.forward(
            phi.weights | own, one.x, Normalizer(statistics=phi.statistics)
        ).log_softmax(1)[0]

    own = {name: phi.weights[name] for name in names}
    slopes = torch.cat(
        [j.reshape(3, 3, -1) for j in torch.func.jacrev(log_p)(own).values()], 2
    ).flatten(1)
    fisher, found = (
        slopes.T @ (log_p(own).exp()[:, None] * slopes),
        learner.factors(theta, phi, one)[layer],
    )
    assert fisher.abs().max() > 1e-6
    assert_close(torch.kron(found.gradients, found.inputs), fisher)
    assert_close(
        learner.predict(theta, phi, one.x).values, learner.predict(theta, phi, support.x).values[:1]
    )


def test_the_shipped_llama_covers_nine_in_ten_and_doubts_where_it_has_no_examples():
    start = Initialization.from_bytes(shipped()["sinusoid-llama"].read_bytes())
    learner, theta, inside = start.learner, start.theta, []
    for support, query in scoring.draw(FAMILIES["sinusoid"], EpisodeSpec(1, 10, 20), 100):
        values, stddev, _ = learner.predict(theta, learner.adapt(theta, support), query.x)
        inside.append(((values - query.y)[:, 0].abs() < 1.645 * stddev).float().mean())
    assert 0.85 <= np.mean(inside) <= 0.95
    x = torch.linspace(-5, -2, 8)[:, None]
    near, far = learner.predict(
        theta,
        learner.adapt(theta, Support.of(REGRESSION, x, 3 * x.sin())),
        torch.tensor([[-3.0], [4.0]]),
    ).stddev
    assert far > 2 * near


@pytest.mark.parametrize("inner", ["maml", "fomaml", "meta-sgd", "reptile", "anil", "llama"])
def test_a_mixture_weighs_its_components_own_answers_by_their_fit(inner):
    start = prepare_training(
        "m", ["curves"], TrainOptions(learner="mixture", inner_learner=inner), CPU
    ).initialization
    learner, theta = start.learner, start.theta
    ((support, query),) = scoring.draw(FAMILIES["curves"], EpisodeSpec(1, 10, 5), 1)
    alone = [
        (own, learner.inner.adapt(own, support)) for own in (component(theta, n) for n in range(3))
    ]
    misfits = torch.stack(
        [support.loss(learner.inner.predict(*each, support.x).values) for each in alone]
    )
    gamma, phi = (-5 * misfits.log()).softmax(0), learner.adapt(theta, support)
    answers = torch.stack([learner.inner.predict(*each, query.x).values for each in alone])
    assert_close(phi.responsibilities, gamma, atol=1e-3, rtol=0)
    assert_close(
        learner.predict(theta, phi, query.x).values,
        torch.tensordot(gamma, answers, 1),
        atol=1e-2,
        rtol=0,
    )


def test_a_stored_dp_mixture_adds_a_component_only_for_a_new_kind_and_keeps_the_old_one():
    choices = TrainOptions(
        learner="dp-mixture", steps=700, inner_steps=1, shots=[10], validations=1
    )
    first = Initialization.from_bytes(
        run_training(prepare_training("a", ["polynomial"], choices, CPU)).to_bytes()
    )
    second = run_training(
        prepare_training("b", ["sinusoid"], replace(choices, steps=200), CPU, first)
    )
    assert [len(each.learner.in_use(each.theta)) for each in (first, second)] == [1, 2]
    assert_close(component(second.theta, 0), component(first.theta, 0), atol=0, rtol=0)
