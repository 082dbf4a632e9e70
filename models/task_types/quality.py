"""How good a task is, estimated by answering each example without it."""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from kshot.models.artifacts.card import Json
from kshot.models.examples import Label

MAX_LISTED = 10
SUSPECT_PROBABILITY = 0.8
SUSPECT_DEVIATIONS = 3.5
Z = 1.96


def wilson_interval(share: float, count: int) -> list[float]:
    centre = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    half = Z * math.sqrt(share * (1 - share) / count + (Z / count) ** 2 / 4) / (1 + Z**2 / count)
    return [round(max(centre - half, 0), 4), round(min(centre + half, 1), 4)]


def class_quality(
    logits: Tensor, y: Tensor, labels: Sequence[Label], ids: Sequence[str | None]
) -> Json:
    """From held-out `logits` [n, N]. A class's only example can't be held out, so has no score."""
    sizes, truth = y.sum(0), y.argmax(1)
    sureness, guess = logits.softmax(1).max(1)
    scored = sizes[truth] > 1
    hits = ((guess == truth).to(y) @ y / sizes).tolist()
    classes = [
        {"label": label, "examples": int(n), "accuracy": round(hit, 4) if n > 1 else None}
        for label, n, hit in zip(labels, sizes.tolist(), hits, strict=True)
    ]
    quality: Json = {"accuracy": None, "interval": None, "classes": classes}
    if count := int(scored.sum()):
        accuracy = int((guess == truth)[scored].sum()) / count
        quality |= {"accuracy": round(accuracy, 4), "interval": wilson_interval(accuracy, count)}
    wrong = [
        (float(sureness[row]), row, labels[int(truth[row])], labels[int(guess[row])])
        for row in (scored & (guess != truth)).nonzero()[:, 0].tolist()
    ]
    pairs = Counter((label, other) for _, _, label, other in wrong).most_common(MAX_LISTED)
    quality["confused"] = [{"label": a, "predicted": b, "count": n} for (a, b), n in pairs]
    quality["suspects"] = [
        {"example_id": ids[row], "label": label, "predicted": other, "confidence": round(sure, 4)}
        for sure, row, label, other in sorted(wrong, reverse=True)[:MAX_LISTED]
        if sure >= SUSPECT_PROBABILITY
    ]
    return quality


def target_quality(held_out: Tensor, targets: Tensor, ids: Sequence[str | None]) -> Json:
    """From held-out values [n] and the targets [n], both in the user's unit."""
    if len(targets) < 2:
        return {"rmse": None, "interval": None, "suspects": []}
    errors = (held_out - targets).abs()
    size = errors.max().clamp(min=1e-300)
    squares = (errors / size).square()
    margin = Z * squares.std() / math.sqrt(len(squares))
    bounds = (squares.mean() + torch.stack([-margin, 0 * margin, margin])).clamp(min=0)
    low, rmse, high = (bounds.sqrt() * size).tolist()
    usual = 1.48 * errors.median() + 1e-3 * targets.std()
    suspects = [
        {"example_id": ids[row], "target": float(targets[row]), "predicted": float(held_out[row])}
        for row in errors.argsort(descending=True)[:MAX_LISTED].tolist()
        if errors[row] > SUSPECT_DEVIATIONS * usual
    ]
    return {"rmse": rmse, "interval": [low, high], "suspects": suspects}
