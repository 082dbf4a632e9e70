"""Meta-training an encoder's upper layers, and serving the result."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from transformers import AutoModel, AutoTokenizer, Dinov2Config, DistilBertConfig

from harness.samples import saved
from kshot.models.artifacts.initialization import CPU, Initialization
from kshot.models.data.reading.dataset import Dataset
from kshot.models.data.sampling.distributions import distribution_of
from kshot.models.encoders import low_rank, pretrained
from kshot.models.errors import FormatError, KshotError
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.inference.adapted_model import AdaptedModel
from kshot.models.training.checkpoints import FileCheckpointStore
from kshot.models.training.encoder_update import ThroughHead, with_update
from kshot.models.training.options import TrainOptions
from kshot.models.training.setup import prepare_training
from kshot.models.training.subsets import at_most

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMALL = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
CUES = ["red", "green", "blue", "black"]
NOISE = "table river stone cloud paper window garden winter bread music horse glass".split()  # noqa: SIM905


def sentences(rng, cue, count):
    return [" ".join(rng.permutation([cue, *rng.choice(NOISE, 6)])) for _ in range(count)]


def history():
    """Each task turns on a colour, which a frozen encoder weighs no more than the other words."""
    rng = np.random.default_rng(0)
    rows = [
        (text, label, f"task {task}")
        for task in range(12)
        for label, cue in enumerate(rng.permutation(CUES)[:2])
        for text in sentences(rng, cue, 8)
    ]
    texts, labels, tasks = map(list, zip(*rows, strict=True))
    return Dataset("history", "text", texts, [""] * len(rows), labels, tasks=tasks)


def model_folder(config, folder):
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(pretrained.fetch(MINILM, None)).save_pretrained(folder)
    return str(folder)


def start(data, steps, encoder=MINILM, **others):
    options = TrainOptions(encoder=encoder, encoder_steps=steps)
    return prepare_training("own", [data], options, CPU, **others).initialization


def random_update(initialization, seed):
    torch.manual_seed(seed)
    factors = low_rank.initial_factors(initialization.encoder.load_original(CPU))
    return with_update(
        initialization, {k: w + 0.05 * torch.randn_like(w) for k, w in factors.items()}
    )


@pytest.fixture(scope="module")
def frozen():
    return start(history(), 0)


@pytest.fixture(scope="module")
def trained():
    return start(history(), 16)


def new_task(initialization, seed):
    rng = np.random.default_rng(seed)
    texts = [sentences(rng, cue, 12) for cue in CUES]
    examples = [Example(text, label) for label, own in enumerate(texts) for text in own[:2]]
    ((model, _),) = adapt(initialization, [Task(examples)])
    return model, [text for own in texts for text in own[2:]], np.repeat(range(len(CUES)), 10)


def test_training_the_encoder_lifts_new_tasks(frozen, trained):
    def accuracy(initialization):
        """The head's closed-form metric learns from the history too, so it is left out."""
        theta = {k: w for k, w in initialization.theta.items() if not k.startswith("metric.")}
        initialization = replace(initialization, theta=theta)
        tasks = [new_task(initialization, seed) for seed in range(1, 6)]
        return np.mean([[p["label"] for p in model.predict(x)] == y for model, x, y in tasks])

    assert accuracy(trained) > accuracy(frozen) + 0.15


def test_an_export_carries_the_update(trained):
    model, queries, _ = new_task(Initialization.from_bytes(trained.to_bytes()), 1)
    assert AdaptedModel.from_export(model.export()).predict(queries) == model.predict(queries)


def test_a_file_whose_update_is_not_the_one_in_its_card_is_refused(frozen):
    one, other = random_update(frozen, 1), random_update(frozen, 2)
    assert len({each.encoder.key for each in (frozen, one, other)}) == 3
    for theta in (other.theta, frozen.theta):
        with pytest.raises(FormatError, match="low-rank update"):
            assert replace(one, theta=theta).encoder


def test_many_updates_share_one_model_and_leave_it_as_it_was(frozen):
    texts, original = ["red river", "a stone " * 90], frozen.encoder.load(CPU)
    before = frozen.encoder.encode(texts, CPU)
    encoders = [random_update(frozen, seed).encoder for seed in range(low_rank.MAX_MERGED + 2)]
    views = [encoder.encode(texts, CPU) for encoder in encoders]
    assert len(low_rank.merged_model.cache) == low_rank.MAX_MERGED
    assert encoders[0].load(CPU).layers[0].qkv is original.layers[0].qkv
    assert torch.equal(encoders[0].encode(texts, CPU), views[0])
    assert torch.equal(frozen.encoder.encode(texts, CPU), before)
    assert torch.equal(views[0][:, 1], before[:, 0])
    assert not torch.allclose(views[0][:, 0], before[:, 0], atol=0.01)


def test_merged_layers_give_what_training_computed_for_texts_and_images(frozen, tmp_path):
    blots = np.random.default_rng(0).integers(256, size=(40, 4, 4, 3), dtype=np.uint8)
    images = [saved(Image.fromarray(each), "PNG") for each in blots]
    data = Dataset("blots", "image", images, [""] * 40, [0, 1] * 20)
    folder = model_folder(Dinov2Config(**SMALL, patch_size=91), tmp_path)
    vision = start(data, 2, folder)
    assert vision.card.training["encoder"]["steps_run"] == 2
    for initialization, inputs in ((frozen, ["red stone", "green river"]), (vision, images[:2])):
        encoder = random_update(initialization, 1).encoder
        prepared = [encoder.prepare(each) for each in inputs]
        raw = torch.from_numpy(np.stack(encoder.model_inputs(prepared, CPU)))
        learner = ThroughHead(encoder=encoder, head=None, head_theta={})
        factored = learner.encode(learner.initial(), raw)[:, 0]
        assert (
            F.cosine_similarity(factored, encoder.encode(prepared, CPU)[:, 0].float()).min() > 0.99
        )


def test_an_interrupted_training_of_the_encoder_resumes_to_the_same_update(tmp_path, monkeypatch):
    monkeypatch.setattr("kshot.models.training.loop.CHECKPOINT_SECONDS", 0)

    def interrupt(stage, done, total):
        if stage.startswith("Training the encoder") and done == 3:
            raise KeyboardInterrupt

    store, steps = FileCheckpointStore(tmp_path / "own"), []
    with pytest.raises(KeyboardInterrupt):
        start(history(), 4, store=store, progress=interrupt)
    resumed = start(history(), 4, store=store, progress=lambda *step: steps.append(step))
    assert [done for stage, done, _ in steps if stage.startswith("Training")] == [4]
    assert resumed.encoder.update == start(history(), 4).encoder.update != ""


def test_a_model_whose_layers_cannot_be_updated_is_refused(tmp_path):
    config = DistilBertConfig(dim=16, n_layers=2, n_heads=2, hidden_dim=32)
    with pytest.raises(KshotError, match="BERT, MPNet or DINOv2"):
        start(history(), 5, model_folder(config, tmp_path))


def test_a_deep_task_starts_from_the_updated_layers(trained):
    options = TrainOptions(learner="deep")
    deep = prepare_training("deep", [history()], options, CPU, trained).initialization
    deep = replace(deep, theta=deep.theta | trained.theta)
    # With one example a class it takes no steps, and so must answer as its base does.
    task, queries = [Example("red stone", 0), Example("blue river", 1)], ["red river", "blue stone"]
    ours, base = (adapt(each, [Task(task)])[0][0].predict(queries) for each in (deep, trained))
    assert [p["confidence"] for p in ours] == pytest.approx(
        [p["confidence"] for p in base], abs=0.01
    )


@pytest.mark.parametrize("limit", [10, 40, 1000])
def test_a_large_history_is_cut_to_tasks_that_stay_in_their_own_part(limit):
    whole = distribution_of(history(), 0, None)
    cut = at_most(whole, limit)
    for part in ("train", "validation"):
        own = {whole.dataset.tasks[task[0]] for task in getattr(whole.split, part)}
        names = [{cut.dataset.tasks[row] for row in task} for task in getattr(cut.split, part)]
        assert names and all(len(each) == 1 and each <= own for each in names)
        assert sum(map(len, getattr(cut.split, part))) <= limit
