"""The colour view of `image`, and `image-large` with its label names."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from harness.samples import saved, shape
from kshot.models.artifacts.initialization import CPU, load_shipped
from kshot.models.encoders import colour
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.task_options import TaskOptions
from kshot.models.training.cards import next_card
from kshot.models.training.options import TrainOptions
from kshot.models.training.setup import untrained

COLOURS = ("crimson", "darkorange", "royalblue", "purple")


def star(fill, seed):
    """Return a star of any size and number of points, so that only its colour tells its class."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", (96, 96), "white")
    angles = np.linspace(0, 2 * np.pi, 2 * rng.integers(3, 9), endpoint=False) + rng.uniform(0, 6)
    radii = rng.uniform(22, 40) * np.resize([1, 0.6], len(angles))
    points = rng.uniform(38, 58, 2) + np.stack([np.cos(angles), np.sin(angles)], 1) * radii[:, None]
    ImageDraw.Draw(image).polygon(points.flatten().tolist(), fill)
    return saved(image)


def labels_for(name, examples, queries, **options):
    ((model, _),) = adapt(load_shipped(name), [Task(examples, TaskOptions(**options))])
    return [each["label"] for each in AdaptedModel.from_export(model.export()).predict(queries)]


@pytest.mark.parametrize("width", [8, 30, 384])
def test_a_colour_histogram_keeps_the_weight_and_the_mean_of_the_pixels(width):
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (2, 32, 32, 3), generator=generator)
    weights = torch.rand(32 * 32, generator=generator).softmax(0)
    levels = {8: 2, 30: 3, 384: 7}[width]
    shares = colour.histogram(pixels, weights, width).square()[:, : levels**3]
    centres = torch.cartesian_prod(*[torch.linspace(0, 255, levels)] * 3)
    assert torch.allclose(shares.sum(1), torch.ones(2), atol=1e-5)
    assert torch.allclose(shares @ centres, weights @ pixels.flatten(1, 2).float(), atol=0.01)


def test_classes_that_differ_only_by_colour_are_learned_from_two_examples():
    truth = list(COLOURS) * 6
    images = [star(fill, seed) for seed, fill in enumerate(truth)]
    examples = [Example(image, label) for image, label in zip(images[:8], truth, strict=False)]
    assert labels_for("image", examples, images[8:]) == truth[8:]


@pytest.mark.parametrize("stored_as", ["kelvin", "narrow 16 bits", "white on transparent"])
def test_shapes_are_told_apart_however_their_pixels_are_stored(stored_as):
    def stored(kind, seed):
        ink = np.array(shape(kind, seed)).min(2) < 128
        if stored_as == "kelvin":
            return saved(Image.fromarray((293 + 25 * ink).astype("f4")), "TIFF")
        if stored_as == "narrow 16 bits":
            return saved(Image.fromarray((7400 + 150 * ink).astype("u2")))
        return saved(Image.fromarray(np.dstack([255 + 0 * ink, 255 * ink]).astype("u1")))

    examples = [Example(stored(kind, seed), kind) for kind in ("disc", "box") for seed in (0, 1)]
    assert labels_for("image", examples, [stored("box", 2), stored("disc", 3)]) == ["box", "disc"]


def test_names_and_descriptions_decide_where_the_examples_leave_it_open():
    """One class is red and round and the other blue and square, so either could be what matters."""

    def drawn(fill, corners):
        image = Image.new("RGB", (96, 96), "white")
        ImageDraw.Draw(image).regular_polygon((48, 48, 38), corners, 0, fill)
        return saved(image)

    def answers(first, second, **options):
        examples = [Example(drawn("red", 60), first), Example(drawn("blue", 4), second)]
        return labels_for("image-large", examples, [drawn("red", 4), drawn("blue", 60)], **options)

    assert answers("red", "blue") == ["red", "blue"]
    descriptions = {"A1": "a circle", "B2": "a square"}
    assert answers("A1", "B2", descriptions=descriptions) == ["B2", "A1"]


def test_the_large_encoder_holds_the_views_of_the_default_and_shares_its_model():
    small, large = (load_shipped(name).encoder for name in ("image", "image-large"))
    image = saved(shape("disc", 0))
    x = large.encode([large.prepare("a name"), large.prepare(image)], CPU)
    assert large.vision_encoder.load(CPU) is small.load(CPU)
    assert torch.equal(x[1, 1:, :384], small.encode([small.prepare(image)], CPU)[0])
    assert x[0].any(1).tolist() == [True] + [False] * len(small.views)
    assert torch.equal(large.from_bytes(large.to_bytes(x[1])), x[1])
    assert type(large.load(CPU).embed_images).__name__ == "SiglipImageTower"
    assert [folder.name for folder in large.folders()] == [large.revision, small.revision]
    texts = replace(large, prompt="").label_texts(["oakTree", 7, "class_3", "x1"], {"x1": "rust"})
    assert texts == ["oak tree", "7", "", "rust"]


def test_adapters_go_under_the_head_of_the_default_and_keep_its_colour_view():
    base = load_shipped("image")
    card = next_card("deep", base.card, TrainOptions(learner="deep", inner_steps=1))
    truth = list(COLOURS[:2]) * 5
    images = [star(fill, seed) for seed, fill in enumerate(truth)]
    examples = [Example(image, label) for image, label in zip(images[:8], truth, strict=False)]
    ((model, _),) = adapt(untrained(card, 0, CPU, base.theta), [Task(examples)])
    assert [each["label"] for each in model.predict(images[8:])] == truth[8:]
