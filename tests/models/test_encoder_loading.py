"""Loading an encoder: its own settings, the checks of the fast paths, and the device."""

import json

import pytest
import torch
import torch.nn.functional as F
from transformers import (
    AutoModel,
    AutoTokenizer,
    BertConfig,
    GPT2Config,
    ResNetConfig,
    T5Config,
    ViTConfig,
)

from kshot.models import devices
from kshot.models.encoders import build_encoder, pretrained
from kshot.models.encoders.forward import bert, prepacked
from kshot.models.encoders.text import TextEncoder
from kshot.models.encoders.vision import VisionEncoder
from kshot.models.errors import KshotError

CPU = torch.device("cpu")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
BERT = BertConfig(**SMALL, intermediate_size=64)
TEXTS = ["hi", "where is my parcel?", "the invoice is wrong " * 9]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(pretrained.fetch(MINILM, None))


@pytest.fixture
def save(tmp_path, tokenizer):
    def save(config, **files):
        torch.manual_seed(0)
        model = AutoModel.from_config(config).eval()
        for weight in model.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        model.save_pretrained(tmp_path)
        tokenizer.save_pretrained(tmp_path)
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(json.dumps(content))
        return model

    return save


def assert_matches(encoder, model, tokenizer, pool=lambda tokens: tokens.mean(0), prompt=""):
    for text, views in zip(TEXTS, encoder.encode(TEXTS, CPU), strict=True):
        ids = tokenizer(prompt + text, return_tensors="pt").input_ids
        assert F.cosine_similarity(views[0].float(), pool(model(ids)[0][0]), dim=0) > 0.998


@pytest.mark.parametrize(("mode", "place"), [("cls_token", 0), ("lasttoken", -1)])
def test_a_text_model_gets_its_own_pooling_and_prompt(save, tmp_path, tokenizer, mode, place):
    files = {
        "1_Pooling/config.json": {f"pooling_mode_{mode}": True, "pooling_mode_mean_tokens": False},
        "config_sentence_transformers.json": {"prompts": {"query": "find: ", "passage": "no: "}},
    }
    model, encoder = save(BERT, **files), TextEncoder.from_pretrained(str(tmp_path))
    assert_matches(build_encoder(encoder.spec), model, tokenizer, lambda h: h[place], "find: ")


@pytest.mark.parametrize(
    "config",
    [
        T5Config(d_model=16, d_kv=8, d_ff=32, num_layers=3, num_heads=2),
        GPT2Config(n_embd=16, n_layer=3, n_head=2),
    ],
    ids=["t5", "gpt2"],
)
def test_encoder_decoder_and_decoder_models_encode_texts(save, tmp_path, tokenizer, config):
    model = save(config)
    model = model.encoder if config.is_encoder_decoder else model
    assert_matches(TextEncoder.from_pretrained(str(tmp_path)), model, tokenizer)


def test_a_vision_model_gets_its_own_normalisation(save, tmp_path):
    processor = {"image_mean": [0.5, 0.4, 0.3], "image_std": 0.5}
    save(ViTConfig(**SMALL, intermediate_size=64), **{"preprocessor_config.json": processor})
    encoder = VisionEncoder.from_pretrained(str(tmp_path))
    assert (encoder.mean, encoder.spread, encoder.side % 16) == ([0.5, 0.4, 0.3], [0.5] * 3, 0)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (VisionEncoder, BERT),
        (VisionEncoder, ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])),
        (TextEncoder, ViTConfig(**SMALL, intermediate_size=64)),
    ],
)
def test_a_model_of_another_kind_is_refused_with_a_message(save, tmp_path, kind, config):
    save(config)
    with pytest.raises(KshotError, match=f"as a {kind.name} encoder"):
        kind.from_pretrained(str(tmp_path)).load(CPU)


def test_weights_in_an_unexpected_order_are_noticed(save, tmp_path, tokenizer, monkeypatch, caplog):
    def swapped(layer, kind):
        found = [part for part in layer.modules() if isinstance(part, kind)]
        return [found[2], found[1], found[0], *found[3:]] if kind is torch.nn.Linear else found

    monkeypatch.setattr(bert, "submodules", swapped)
    model = save(BERT)
    assert_matches(TextEncoder.from_pretrained(str(tmp_path)), model, tokenizer)
    assert "differs from transformers" in caplog.text


@pytest.mark.parametrize("fault", [lambda self, x: self.plain(x) * 2, lambda self, x: self.gone])
def test_a_wrong_or_missing_private_operator_is_not_used(fault):
    class Faulty(prepacked.Dense):
        fast = fault

    weight, bias, x = torch.randn(4, 8), torch.randn(4), torch.randn(3, 8)
    assert torch.allclose(Faulty(weight, bias, torch.float32)(x), x @ weight.T + bias, atol=1e-5)


def test_a_very_long_text_is_read_at_a_bounded_number_of_windows_up_to_its_end(tokenizer):
    encoder, text = TextEncoder.from_pretrained(MINILM), "start " + "word " * 19_000 + "finish"
    (ids,) = encoder.model_inputs([text], CPU)
    assert len(ids) == encoder.max_windows * encoder.window
    assert tokenizer.decode(ids[[1, -2]] - 1) == "start finish"
    assert encoder.cost(len(text)) == encoder.cost(10 * len(text))


def test_a_card_of_format_1_keeps_its_key_and_its_windows(tokenizer):
    spec = {"name": "text", "model": MINILM, "revision": None, "views": ["mean:6"], "window": 128}
    encoder, text = build_encoder(spec), "a different sentence, " * 700
    assert encoder.spec == spec
    windows = tokenizer(text, max_length=128, truncation=True, return_overflowing_tokens=True)
    expected = [id + 1 for window in windows.input_ids for id in window]
    assert encoder.model_inputs([text], CPU)[0].tolist() == expected


def test_two_spellings_of_a_device_share_one_model():
    encoder = TextEncoder.from_pretrained(MINILM)
    assert encoder.load(torch.device("cpu:0")) is encoder.load(CPU)
    assert devices.pick_device("cpu:0") == CPU


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a working GPU")
def test_auto_falls_back_to_the_cpu_where_the_gpu_cannot_be_driven(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert devices.pick_device("auto") == CPU
    assert "'cuda' can't be used" in caplog.text


@pytest.mark.parametrize(("name", "reason"), [("mps", "float64"), ("gpu", "can't be used")])
def test_an_unusable_device_is_refused(name, reason):
    with pytest.raises(KshotError, match=reason):
        devices.pick_device(name)


def test_a_new_text_encoder_reads_the_body_of_a_message_and_the_names_of_emoji():
    encoder = TextEncoder.from_pretrained(MINILM)
    texts = ["<p>well done 👍</p><p>Regards,<br>Ann</p>", "well done thumbs up sign"]
    wrapped, bare = encoder.model_inputs(texts, CPU)
    assert wrapped.tolist() == bare.tolist()
