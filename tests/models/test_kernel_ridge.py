from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from kshot.models.data.sampling.samplers import EncodedDataset
from kshot.models.episodes import Episode, Support
from kshot.models.learners.kernel import ridge
from kshot.models.learners.kernel.kernel_ridge import KernelRidge
from kshot.models.learners.kernel.novelty import FALSE_ALARM_RATE
from kshot.models.learners.kernel.table import TableKernel
from kshot.models.learners.kernel.views import ViewKernel
from kshot.models.progress import silent
from kshot.models.task_types.classification import CLASSIFICATION
from kshot.models.task_types.regression import REGRESSION

SHAPE = (3, 48)
VIEWS, TABLE = KernelRidge(kernel=ViewKernel(SHAPE)), KernelRidge(kernel=TableKernel())
THETA = VIEWS.initial()


def clusters(shots, seed=0, noise=2.0, queries=20):
    """Return an episode of Gaussian classes on the sphere, whose rows vary in their noise."""
    torch.manual_seed(seed)
    centres = torch.randn(len(shots), *SHAPE)

    def part(sizes):
        classes = torch.arange(len(shots)).repeat_interleave(torch.tensor(sizes))
        scales = noise * (0.5 + torch.rand(len(classes), 1, 1))
        x = F.normalize(centres[classes] + scales * torch.randn(len(classes), *SHAPE), dim=-1)
        return Support.of(CLASSIFICATION, x, F.one_hot(classes, len(shots)).float())

    return Episode(part(shots), part([queries] * len(shots)))


def named(episode):
    """Give each class the mean of its queries as its name."""
    names = F.normalize(torch.tensordot(episode.query.y.T, episode.query.x, 1), dim=-1)
    return Episode(replace(episode.support, names=names), episode.query)


def answer(support, x, learner=VIEWS, theta=None):
    theta = theta or learner.initial()
    return learner.predict(theta, learner.compact(learner.adapt(theta, support)), x)


def accuracy(episode, **settings):
    guesses = answer(episode.support, episode.query.x, **settings).values.argmax(1)
    return float((guesses == episode.query.y.argmax(1)).float().mean())


def confidence(episode):
    return float(answer(episode.support, episode.query.x).values.softmax(1).amax(1).mean())


@pytest.mark.parametrize("block_rows", [7, 512])
def test_leave_one_out_predictions_are_those_of_refitting(block_rows, monkeypatch):
    monkeypatch.setattr(ridge, "BLOCK_ROWS", block_rows)
    torch.manual_seed(0)
    x, y, noise = torch.randn(20, 4), torch.randn(20, 3), 0.1 + torch.rand(20)
    system = (-0.2 * torch.cdist(x, x).square()).exp() + noise.diag()
    weights, loo = ridge.solve(x, y, noise, torch.tensor(0.2), torch.float32, silent)
    assert_close(system @ weights, y, atol=1e-4, rtol=0)
    for row, others in enumerate(~torch.eye(20, dtype=torch.bool)):
        refitted = torch.linalg.solve(system[others][:, others], y[others])
        assert_close(loo[row], system[row, others] @ refitted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("task_type", [CLASSIFICATION, REGRESSION], ids=lambda each: each.name)
def test_a_tasks_leave_one_out_outputs_agree_with_adapting_without_the_example(task_type):
    """They differ a little, because adapting again also fits the features again."""
    support = named(clusters([12, 8, 20])).support
    if task_type is REGRESSION:
        support = Support.of(REGRESSION, support.x, support.y @ torch.tensor([[5.0], [7], [9]]))
    phi = VIEWS.adapt(THETA, support)
    others = ~torch.eye(40, dtype=torch.bool)
    refitted = torch.cat(
        [answer(support.rows(others[row]), support.x[[row]]).values for row in range(40)]
    )
    loo_error = (VIEWS.diagnostics(phi).loo_outputs - refitted).abs().mean()
    assert loo_error < (VIEWS.predict(THETA, phi, support.x).values - refitted).abs().mean() / 3


@given(st.lists(st.integers(1, 4), min_size=2, max_size=6), st.integers(0, 99))
def test_label_order_and_other_queries_change_nothing(shots, seed):
    support, query = named(clusters(shots, seed, queries=2))
    order, expected = torch.randperm(len(shots)), answer(support, query.x)
    output = answer(
        replace(support, y=support.y[:, order], names=support.names[order]), query.x[:1]
    )
    assert_close(output.values.softmax(1), expected.values.softmax(1)[:1, order], atol=1e-3, rtol=0)
    assert_close(output.novelty, expected.novelty[:1], atol=5e-3, rtol=0)


def test_a_thousand_classes_are_told_apart_on_new_queries():
    episode = clusters([1] * 1000, noise=0.5, queries=1)
    assert accuracy(episode) > 0.99 and confidence(episode) > 0.5


@pytest.mark.parametrize("noise", [1.0, 3.0, 5.0])
def test_confidence_matches_accuracy(noise):
    episodes = [clusters([8] * 5, seed, noise) for seed in range(20)]
    assert abs(np.mean([confidence(each) - accuracy(each) for each in episodes])) < 0.06


@pytest.mark.parametrize(("shots", "most"), [(2, 0.4), (5, 0.37), (20, 0.32)])
def test_confidence_falls_towards_chance_if_labels_mean_nothing(shots, most):
    assert np.mean([confidence(clusters([shots] * 4, seed, 1e3)) for seed in range(20)]) < most


def test_confidence_is_at_chance_if_all_inputs_encode_alike():
    support, query = clusters([1, 1, 1])
    x = F.normalize(query.x[0] + 1e-4 * torch.randn(4, *SHAPE), dim=-1)
    assert answer(replace(support, x=x[:3]), x[3:]).values.softmax(1).max() < 0.36


@pytest.mark.parametrize("shots", [[10, 10], [60, 2], [60, 5]])
def test_false_alarms_are_as_rare_in_a_small_class_as_in_a_large_one(shots):
    alarms, caught = [], []
    for seed in range(40):
        support, query = clusters(shots, seed, noise=0.8)
        strangers = F.normalize(torch.randn(20, *SHAPE), dim=-1)
        flagged = answer(support, torch.cat([query.x, strangers])).novelty > 0.5
        alarms.append(flagged[:40].view(2, 20).float().mean(1))
        caught.append(flagged[40:].float().mean())
    assert torch.stack(alarms).mean(0).max() < 2 * FALSE_ALARM_RATE
    assert np.mean(caught) > 0.9


def test_targets_get_intervals_that_cover_and_a_novelty_score():
    torch.manual_seed(0)
    x = torch.randn(600, 3)
    y = 100 + 10 * (x[:, :1].sin() + 0.3 * torch.randn(600, 1))
    support = Support.of(REGRESSION, x[:200], y[:200])
    values, stddev, novelty = answer(support, x[200:], TABLE)
    assert (values - y[200:]).std() < 3.6
    assert 0.85 < ((values - y[200:])[:, 0].abs() < 1.645 * stddev).float().mean() < 0.95
    assert 0.03 < (novelty > 0.5).float().mean() < 0.13
    assert (answer(support, x[200:] + 5, TABLE).novelty > 0.5).all()


def test_an_encoders_scale_of_similarities_changes_few_answers():
    support, query = named(clusters([3] * 5, queries=100))
    common = 2 * F.normalize(torch.randn(SHAPE), dim=-1)
    x, names, queries = (
        F.normalize(t + common, dim=-1) for t in (support.x, support.names, query.x)
    )
    before, after = answer(support, query.x), answer(replace(support, x=x, names=names), queries)
    assert (before.values.softmax(1) - after.values.softmax(1)).abs().mean() < 0.02


def test_the_support_set_finds_the_one_view_that_tells_its_classes_apart():
    support, _ = clusters([5] * 4, noise=1.0)
    support.x[:, :2] = F.normalize(torch.randn(20, 2, SHAPE[1]), dim=-1)
    assert VIEWS.adapt(THETA, support).feature_map.weights[2].square() > 0.9


def test_names_help_if_right_even_in_one_view_and_do_little_harm_if_wrong():
    def mean_accuracy(change):
        episodes = [named(clusters([2] * 8, seed, 2.5)) for seed in range(10)]
        changed = [Episode(replace(s, names=change(s.names)), q) for s, q in episodes]
        return np.mean([accuracy(episode) for episode in changed])

    without = mean_accuracy(torch.zeros_like)
    assert mean_accuracy(lambda names: names * torch.tensor([[1], [0], [0]])) > without + 0.05
    assert mean_accuracy(lambda names: names.roll(1, 0)) > without - 0.05


def test_a_large_task_reports_its_progress():
    episode, reports = clusters([1200, 1200, 2], noise=1.0), []
    learner = VIEWS.reporting(lambda *report: reports.append(report))
    assert accuracy(episode, learner=learner) > 0.9
    assert reports == [("solving", done, 2402) for done in (512, 1024, 1536, 2048)]


@pytest.mark.parametrize("rows", [1, 2, 2100])
def test_equal_rows_and_targets_give_finite_answers(rows):
    support = Support.of(REGRESSION, torch.ones(rows, 3), torch.ones(rows, 1))
    output = answer(support, torch.randn(2, 3), TABLE)
    assert all(part.isfinite().all() for part in output)
    assert_close(output.values, torch.ones(2, 1))


def test_the_meta_objective_has_gradients_for_the_embeddings():
    support, query = named(clusters([3, 1, 2]))
    inputs = [part.requires_grad_() for part in (support.x, support.names, query.x)]
    for gradient in torch.autograd.grad(VIEWS.query_loss(THETA, Episode(support, query)), inputs):
        assert gradient.isfinite().all() and gradient.any()


def test_past_tasks_teach_a_metric_that_ignores_their_domains_nuisance():
    torch.manual_seed(0)
    classes, nuisance = torch.arange(60).repeat_interleave(10), torch.randn(4, *SHAPE)
    x = torch.randn(60, *SHAPE)[classes] + torch.tensordot(torch.randn(600, 4), nuisance, 1)
    x, y = F.normalize(x + torch.randn_like(x), dim=-1), F.one_hot(classes[:200]).float()
    metric = VIEWS.fit_domain(EncodedDataset(CLASSIFICATION, x, classes), [np.arange(200, 600)])
    rows = Support.of(CLASSIFICATION, x[:200], y)
    episode = Episode(rows.rows(slice(0, 200, 10)), rows.rows(torch.arange(200) % 10 > 0))
    assert accuracy(episode, theta=THETA | metric) > accuracy(episode) + 0.1
