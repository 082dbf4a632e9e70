import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer, DistilBertConfig

from models.encoders.packing import passes
from models.encoders.text import TextEncoder
from models.initialization import CPU
from models.recipes import TEXT_ENCODER, pretrained_encoder

TEXTS = ["hi", "where is my parcel?", "the invoice is wrong " * 20, "Grüße aus Köln", "x"] * 3


def another_kind_of_model(folder):
    torch.manual_seed(0)
    AutoModel.from_config(
        DistilBertConfig(dim=16, n_layers=3, n_heads=2, hidden_dim=32)
    ).save_pretrained(folder)
    AutoTokenizer.from_pretrained(TEXT_ENCODER).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("local", [False, True])
def test_texts_encoded_together_match_transformers_one_at_a_time(tmp_path, local):
    name = another_kind_of_model(tmp_path) if local else TEXT_ENCODER
    encoder, model, tokenizer = (
        pretrained_encoder(TextEncoder, name),
        AutoModel.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    for text, views in zip(TEXTS, encoder.encode(TEXTS, CPU), strict=True):
        layers = model(
            tokenizer(text, return_tensors="pt").input_ids, output_hidden_states=True
        ).hidden_states
        expected = torch.cat([layers[layer].mean(1) for _, layer in encoder.parsed_views])
        assert F.cosine_similarity(views.float(), expected).min() > 0.999


@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=128), min_size=1, max_size=60),
    st.booleans(),
)
def test_packing_keeps_every_sequence_whole_and_in_order(sequences, shared):
    found = {}
    for ids, positions, owners in passes(sequences, 0, shared):
        for index in set(owners.flatten().tolist()) - {-1}:
            assert index not in found
            assert positions[owners == index].tolist() == list(range(len(sequences[index])))
            found[index] = ids[owners == index].tolist()
    assert found == dict(enumerate(sequences))
