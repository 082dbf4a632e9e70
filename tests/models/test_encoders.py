import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers import (
    AutoModel,
    AutoTokenizer,
    Dinov2Config,
    DistilBertConfig,
    MPNetConfig,
    ViTConfig,
)

from harness.samples import saved
from kshot.models.artifacts.initialization import CPU
from kshot.models.encoders.forward.dinov2 import rotation
from kshot.models.encoders.forward.packing import pack_batches
from kshot.models.encoders.text import TextEncoder
from kshot.models.encoders.vision import VisionEncoder
from kshot.models.modalities.image import IMAGE_ENCODER
from kshot.models.modalities.text import TEXT_ENCODER

TEXTS = ["hi", "where is my parcel?", "the invoice is wrong " * 20, "Grüße aus Köln", "x"] * 3
SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}


def random_model(config, folder):
    """With every weight random, since a fresh model's norms and biases hide mistakes."""
    torch.manual_seed(0)
    model = AutoModel.from_config(config)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    "config",
    [
        None,
        DistilBertConfig(dim=16, n_layers=3, n_heads=2, hidden_dim=32),
        MPNetConfig(**SMALL, intermediate_size=64),
    ],
    ids=["shipped", "distilbert", "mpnet"],
)
def test_texts_encoded_together_match_transformers_one_at_a_time(tmp_path, config):
    name = random_model(config, tmp_path) if config else TEXT_ENCODER
    tokenizer = AutoTokenizer.from_pretrained(TEXT_ENCODER)
    tokenizer.save_pretrained(tmp_path)
    encoder, model = TextEncoder.from_pretrained(name), AutoModel.from_pretrained(name)
    assert bool(encoder.load(CPU).layers) != isinstance(config, DistilBertConfig)
    for text, views in zip(TEXTS, encoder.encode(TEXTS, CPU), strict=True):
        layers = model(
            tokenizer(encoder.prompt + text, return_tensors="pt").input_ids,
            output_hidden_states=True,
        ).hidden_states
        expected = torch.cat([layers[layer].mean(1) for _, layer in encoder.parsed_views])
        assert F.cosine_similarity(views.float(), expected).min() > 0.999


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "config",
    [None, Dinov2Config(**SMALL, patch_size=14), ViTConfig(**SMALL, intermediate_size=64)],
    ids=["shipped", "dinov2", "vit"],
)
def test_images_match_transformers_at_any_precision(tmp_path, monkeypatch, config, exact):
    name = random_model(config, tmp_path) if config else IMAGE_ENCODER
    if exact:  # As on a processor with neither bf16 nor VNNI.
        monkeypatch.setattr("kshot.models.encoders.pretrained._loaded", {})
        monkeypatch.setattr("kshot.models.devices.has_bfloat16", lambda device: False)
        monkeypatch.setattr(
            "kshot.models.encoders.forward.prepacked.has_int8", lambda device: False
        )
    encoder, model = VisionEncoder.from_pretrained(name), AutoModel.from_pretrained(name)
    assert bool(encoder.load(CPU).layers) != isinstance(config, ViTConfig)
    blots = np.random.default_rng(0).integers(256, size=(3, 4, 4, 3), dtype=np.uint8)
    images = [encoder.prepare(saved(Image.fromarray(each), "PNG")) for each in blots]
    x = torch.tensor((np.stack(images) / 255 - encoder.mean) / encoder.spread).float()
    output = model(x.permute(0, 3, 1, 2), output_hidden_states=True, interpolate_pos_encoding=True)
    inner = output.hidden_states[encoder.parsed_views[4][1]]
    normalised = F.layer_norm(inner, inner.shape[-1:], eps=1e-6)
    expected = output.last_hidden_state[:, 0], normalised[:, 1:].mean(1)
    views = encoder.encode(images, CPU).float()[:, [0, 4]]
    likeness = F.cosine_similarity(views, torch.stack(expected, 1), dim=2)
    assert likeness.min() > (0.99999 if exact else 0.98)


def test_the_rotation_that_stored_adapters_rely_on_stays_the_same():
    turn = rotation(384)
    assert torch.allclose(turn @ turn, torch.eye(384), atol=1e-5)
    assert torch.allclose(turn.sum(1), torch.ones(384), atol=1e-5)
    assert turn[[1, 200], [7, 311]].tolist() == pytest.approx([0.03845, 0.05987], abs=1e-5)


@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=128), min_size=1, max_size=60),
    st.booleans(),
)
def test_packing_keeps_every_sequence_whole_and_in_order(sequences, shared):
    found = {}
    for ids, positions, sample_index in pack_batches(sequences, 0, shared):
        for index in set(sample_index.flatten().tolist()) - {-1}:
            assert index not in found
            assert positions[sample_index == index].tolist() == list(range(len(sequences[index])))
            found[index] = ids[sample_index == index].tolist()
    assert found == dict(enumerate(sequences))
