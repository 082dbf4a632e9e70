"""Generated tasks that resemble real tables, with labels or targets.

The columns have mixed types, skew, ties, outliers and gaps, and are correlated through shared
causes. The answer is a noisy sum of smooth effects, thresholds and interactions of some of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from kshot.models.columns.numbers import robust_scale
from kshot.models.data.sampling.samplers import EpisodeSpec
from kshot.models.encoders import slots
from kshot.models.episodes import Episode, Support, stack_episodes
from kshot.models.task_types.classification import CLASSIFICATION
from kshot.models.task_types.regression import REGRESSION

Array = NDArray[np.float64]
Generator = np.random.Generator
MAX_EXAMPLES = 320
MIN_POPULATION = 300
MAX_COLUMNS = 70
EMBEDDING_WIDTH = 96
TEXT_SHARE = 0.12


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def standardized(values: Array) -> Array:
    return np.asarray((values - values.mean(0)) / (values.std(0) + 1e-9))


def binned(values: Array, shares: Array) -> Array:
    """Return each value's bin, where the bins hold these shares of the values."""
    return np.searchsorted(shares.cumsum()[:-1], ranks(values)).astype(float)


def ranks(values: Array) -> Array:
    return np.asarray((values.argsort().argsort() + 0.5) / len(values))


def column(rng: Generator, latent: Array, form: str) -> tuple[Array, Array]:
    """Return a column's cells, and the number through which each cell acts on the answer."""
    if form == "category":
        levels = int(log_uniform(rng, 2, 9) if rng.random() < 0.85 else log_uniform(rng, 9, 80))
        bins = binned(latent, rng.dirichlet(np.full(levels, rng.choice([0.7, 2, 8])))).astype(int)
        effects = rng.normal(size=levels) + np.arange(levels) * rng.uniform(0, 6) / levels
        return bins.astype(float), effects[bins]
    if form == "discrete":
        levels = int(log_uniform(rng, 2, 25))
        cells = binned(latent, rng.dirichlet(np.full(levels, rng.choice([1, 10]))))
        return cells, cells
    if form == "skewed":
        cells = np.exp(rng.uniform(0.2, 1.2) * latent)
        cells *= latent > rng.normal(-1.5, 1.2)  # Amounts are often zero.
        return cells, (cells, latent * (cells > 0), np.sqrt(cells))[rng.integers(3)]
    cells = ranks(latent) if rng.random() < 0.35 else latent
    return cells, cells


def embedding(rng: Generator, rows: int) -> tuple[Array, Array]:
    """Return something like a text's embedding, and a direction in it that can matter."""
    spectrum = np.arange(1, EMBEDDING_WIDTH + 1) ** -rng.uniform(0.3, 0.6)
    vectors = rng.normal(size=(rows, EMBEDDING_WIDTH)) * spectrum
    return vectors / np.linalg.norm(spectrum), vectors @ rng.normal(size=EMBEDDING_WIDTH)


def effect(rng: Generator, z: Array, curved: float) -> Array:
    """Return a random function of one standardized column."""
    if rng.random() > curved:
        return z
    cut = rng.choice(z)
    shapes: list[Callable[[], Array]] = [
        lambda: np.tanh(rng.uniform(1, 3) * (z - cut / 2)),
        lambda: np.exp(rng.uniform(-1, 1) * z.clip(-3, 3)),
        lambda: (z - cut).clip(min=0) + z * rng.normal(0, 0.3),
        lambda: (z > cut) + z * rng.normal(0, 0.15),
        lambda: np.square(z.clip(-3, 3) - rng.normal()),
        lambda: np.interp(z, np.linspace(-2, 2, 7), rng.normal(size=7).cumsum()),
        lambda: np.interp(z, np.linspace(-2, 2, 9), rng.normal(size=9)),
    ]
    return standardized(shapes[rng.integers(len(shapes))]())


def signal(rng: Generator, z: Array, relevance: Array, signs: Array) -> Array:
    """Return a standardized random function [n] of the columns z [n, d]."""
    curved, count = rng.beta(0.9, 1.1), z.shape[1]
    effects = np.stack([effect(rng, z[:, index], curved) for index in range(count)], 1)
    additive = effects @ (signs * np.sqrt(relevance))
    interactions = np.zeros(len(z))
    for _ in range(rng.integers(1, 8)):
        chosen = rng.choice(count, rng.integers(2, 4), p=relevance)
        form = rng.integers(3)
        if form == 0:
            term = ((z[:, chosen] - rng.normal(0, 0.6, len(chosen))) * signs[chosen] > 0).prod(1)
        elif form == 1:
            term = (effects[:, chosen[:2]].clip(-3, 3) + rng.normal(size=2)).prod(1)
        else:
            term = np.cos(z[:, chosen] @ rng.normal(0, 0.9, len(chosen)) + rng.uniform(0, 7))
        interactions += rng.normal() * standardized(term)
    share = rng.beta(0.7, 2.2)
    return standardized(
        np.sqrt(1 - share) * standardized(additive) + np.sqrt(share) * standardized(interactions)
    )


def table(rng: Generator, rows: int, ways: int) -> tuple[Array, list[int], Array]:
    """Return cells [n, slots], the slots' kinds, and labels [n], or targets if `ways` is 1."""
    width = int(np.clip(rng.lognormal(np.log(11), 0.85), 1, MAX_COLUMNS))
    causes = rng.normal(size=(rows, rng.integers(1, 3 + width // 4)))
    labels = binned(rng.random(rows), rng.dirichlet(np.full(ways, rng.choice([3, 20]))))
    clustered = ways > 1 and rng.random() < 0.3
    if clustered:
        centres = rng.normal(0, log_uniform(rng, 0.5, 4), (ways, causes.shape[1]))
        causes = standardized(causes + centres[labels.astype(int)])
    strengths = rng.exponential(size=(causes.shape[1], 1))
    loadings = rng.normal(size=(causes.shape[1], width)) * strengths
    loadings *= (rng.random(width) < rng.uniform(0.4, 1.3)) / np.linalg.norm(strengths)
    loadings *= log_uniform(rng, 0.7 if clustered else 0.15, 4)
    latents = standardized(causes @ loadings + rng.normal(size=(rows, width)))
    forms = rng.choice(
        ["plain", "skewed", "discrete", "category"], width, p=rng.dirichlet([1, 0.7, 0.7, 0.7])
    )
    cells, acting = zip(*map(column, [rng] * width, latents.T, forms), strict=True)
    x, z = np.stack(cells, 1), standardized(np.stack(acting, 1))
    kinds = [slots.CATEGORY if form == "category" else slots.NUMBER for form in forms]
    relevance = rng.gamma(log_uniform(rng, 0.06, 1.5), size=width) + 1e-6
    # A rare flag seldom explains as much as a column that varies from row to row.
    relevance /= np.sqrt(np.square(np.square(z)).mean(0).clip(3))
    if rng.random() < 0.3:
        x[rng.random(x.shape) < rng.beta(0.5, 3, width) * (rng.random(width) < 0.3)] = np.nan
    if rng.random() < 0.15:
        x *= np.where((rng.random(x.shape) < 0.005) & (forms != "category"), 30, 1)
    if rng.random() < TEXT_SHARE:
        vectors, meaning = embedding(rng, rows)
        x, z = np.hstack([x, vectors]), np.column_stack([z, standardized(meaning)])
        kinds += [slots.TEXT] * EMBEDDING_WIDTH
        relevance = np.append(relevance, relevance.sum() * log_uniform(rng, 0.1, 20))
    if clustered:
        flipped = rng.random(rows) < rng.beta(0.5, 10)
        return x, kinds, np.where(flipped, rng.permutation(labels), labels)

    ordinal = ways <= 2 or rng.random() < 0.4
    noise = rng.beta(0.55, 1.6) if ways == 1 else rng.beta(1.1, 1.1)
    outputs = []
    for _ in range(1 if ordinal else ways):
        # Correlated columns tend to act in the same direction, as measures of one cause do.
        cause = standardized(causes @ (rng.normal(size=len(strengths)) * strengths[:, 0]))
        signs = np.sign(cause @ z / rows + rng.normal(0, 0.25, z.shape[1]))
        values = signal(rng, z, relevance / relevance.sum(), signs)
        values = standardized(values + cause * rng.exponential(0.6) * (rng.random() < 0.3))
        errors = standardized(rng.standard_t(rng.choice([4, 30]), rows))
        outputs.append(np.sqrt(1 - noise) * values + np.sqrt(noise) * errors)
    if ways == 1:
        skew = rng.uniform(0.1, 1.3) * (rng.random() < 0.5)
        return x, kinds, np.exp(skew * 2.5 * np.tanh(outputs[0] / 2.5)) if skew else outputs[0]
    if ordinal:
        return x, kinds, binned(outputs[0], np.bincount(labels.astype(int), minlength=ways) / rows)
    return x, kinds, np.argmax(outputs, 0).astype(float)


@dataclass(frozen=True)
class RandomTables:
    """A task has `ways * shots` examples and `ways * queries` queries, drawn at random.

    Some tasks have targets. Classes are seldom balanced, but each has at least one example.
    """

    target_share: float = 0.45

    def sample(self, rng: Generator, shape: EpisodeSpec, count: int) -> Episode:
        return stack_episodes([self.episode(rng, shape) for _ in range(count)])

    def episode(self, rng: Generator, shape: EpisodeSpec) -> Episode:
        examples, queries = min(shape.ways * shape.shots, MAX_EXAMPLES), shape.ways * shape.queries
        ways = 1 if rng.random() < self.target_share else shape.ways
        x, kinds, answers = table(rng, max(MIN_POPULATION, examples + queries), ways)
        y = torch.from_numpy(standardized(answers))[:, None]
        rows, task_type = np.arange(len(answers)), REGRESSION if ways == 1 else CLASSIFICATION
        if ways > 1:
            _, firsts, classes = np.unique(answers, return_index=True, return_inverse=True)
            if len(firsts) < 2:
                return self.episode(rng, shape)
            y, rows = F.one_hot(torch.from_numpy(classes)), np.r_[firsts, np.delete(rows, firsts)]
        own, others = rows[:examples], rows[examples : examples + queries]
        for cells, kind in zip(x.T, kinds, strict=True):
            seen = cells[own][~np.isnan(cells[own])]
            if kind == slots.NUMBER and len(seen):
                mean, spread = robust_scale(seen)
                cells[:] = (cells - mean) / spread
            elif kind == slots.CATEGORY:
                cells[~np.isin(cells, seen)] = np.nan
        packed = slots.pack_rows(torch.from_numpy(x), torch.tensor(kinds))
        return Episode(
            *(Support.of(task_type, packed[part], y[part].float()) for part in (own, others))
        )
