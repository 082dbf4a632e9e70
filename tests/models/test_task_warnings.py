import numpy as np
import pytest
import torch
from PIL import Image

from harness.samples import TICKETS, saved
from kshot.models.artifacts.initialization import load_shipped
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.task_warnings import alike_groups

ALIKE, CHANCE = "look the same to the encoder", "than by guessing"


def warnings_for(name, examples):
    ((_, report),) = adapt(load_shipped(name), [Task(examples)])
    return " ".join(report["input_warnings"])


@pytest.mark.parametrize("seed", range(3))
def test_the_groups_are_the_rows_that_are_equal(seed):
    generator = torch.Generator().manual_seed(seed)
    origins = torch.randint(400, (700,), generator=generator)
    x = torch.randn(400, 3, 16, generator=generator)[origins]
    groups = [(origins == origin).nonzero()[:, 0].tolist() for origin in origins.unique()]
    assert sorted(alike_groups(x, 0.01)) == sorted(group for group in groups if len(group) > 1)


def test_images_that_differ_only_in_what_is_not_seen_are_named():
    blank = [saved(Image.new("L", (side, side), "white")) for side in (20, 30)]
    examples = [Example(blank[0], "a", id="first"), Example(blank[1], "b", id="second")]
    warning = warnings_for("image", examples)
    assert all(part in warning for part in (ALIKE, "first", "second"))


def test_texts_that_the_encoder_cannot_read_get_a_warning_and_others_none():
    tickets = [Example(text, label) for label, texts in TICKETS.items() for text in texts]
    assert not warnings_for("text", tickets)
    assert ALIKE in warnings_for(
        "text", [*tickets, Example("ขอบคุณ", "login"), Example("ไม่ดี", "billing")]
    )


@pytest.mark.parametrize("answer", ["label", "target"])
def test_answers_that_the_rows_do_not_explain_get_a_warning(answer):
    x, noise = np.split(np.random.default_rng(0).normal(size=(60, 4)), [3], 1)

    def rows(values):
        answers = values > 0 if answer == "label" else values
        kind = str if answer == "label" else float
        return [
            Example(dict(zip("abc", row.tolist(), strict=True)), **{answer: kind(each)})
            for row, each in zip(x, answers, strict=True)
        ]

    assert CHANCE in warnings_for("tabular", rows(noise[:, 0]))
    assert not warnings_for("tabular", rows(x[:, 0] + 0.3 * noise[:, 0]))


def test_rows_that_differ_only_in_an_id_are_usual_in_a_table():
    examples = [
        Example({"id": f"c-{n:04}", "plan": "ab"[n % 2]}, "xy"[(n + (n < 4)) % 2])
        for n in range(60)
    ]
    assert ALIKE not in warnings_for("tabular", examples)
