"""How long to train, and on which episodes, where the user doesn't say."""

from dataclasses import asdict, fields, replace

from kshot.models.artifacts.card import Card, Json
from kshot.models.encoders.pixels import PixelEncoder
from kshot.models.training.loop import TrainConfig
from kshot.models.training.options import BAYES_LINEAR, DEEP, KERNEL_RIDGE, TrainOptions, given


def choose_config(card: Card, options: TrainOptions) -> TrainConfig:
    if card.learner["name"] == KERNEL_RIDGE:
        ways = [2, 2, 3, 4, 6, 10] if card.kind == "features" else [2, 3, 5, 10, 20, 40, 80]
        shots = [1, 2, 3, 5, 10, 20, 40] if card.kind == "features" else [1, 1, 2, 3, 5, 5, 10, 30]
        steps, rate = (200, 0.01) if "base" in card.training else (600, 0.03)
        config = TrainConfig(steps, 1, ways, shots, queries=20, rate=rate, validations=5, draws=4)
    elif card.learner["name"] == DEEP:
        config = TrainConfig(
            200, 1, [5, 8], [2, 3, 5], 4, rate=0.003, validations=2, scored_tasks=16
        )
        if card.kind == "text":  # At the higher rate, the start fits its own fields alone.
            config = replace(config, ways=[20, 30], shots=[5], queries=8, rate=0.001)
    elif card.learner["name"] == BAYES_LINEAR:
        shots = [3, 5, 10, 20] if card.answers == ["target"] else [1, 3, 5, 10]
        config = TrainConfig(
            2000, tasks=8, ways=[5], shots=shots, queries=60, rate=0.01, scored_tasks=400
        )
        # A linear one hardly overfits, and a noisy pick would cost more.
        if card.network["name"] == "linear":
            config = replace(config, steps=1500, validations=2)
    elif card.kind == "image":
        config = TrainConfig(5000, tasks=4, ways=[5], shots=[1, 5], queries=5, rate=0.003)
    else:
        shots = [5, 10, 20] if card.answers == ["target"] else [1, 3, 5, 10]
        config = TrainConfig(3000, tasks=25, ways=[5], shots=shots, queries=20, rate=0.003)
    defaults: Json = asdict(config) | ({"rate": 1.0} if "reptile" in card.learner.values() else {})
    wishes = {field.name: getattr(options, field.name, None) for field in fields(TrainConfig)}
    config = TrainConfig(**defaults | given(**wishes))
    if card.encoder["name"] == PixelEncoder.name:
        return replace(config, scored_tasks=max(20, 1000 // max(config.ways)))
    return config
