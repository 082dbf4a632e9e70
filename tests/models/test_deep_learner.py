import torch
from torch.testing import assert_close

from harness.samples import texts
from kshot.models.artifacts.initialization import load_shipped
from kshot.models.examples import Example
from kshot.models.inference.adaptation import Task, adapt
from kshot.models.learners.deep import adapters
from kshot.models.learners.kernel import base


@torch.no_grad()
def test_a_task_larger_than_its_calibration_sample_adapts_and_predicts_in_chunks(monkeypatch):
    monkeypatch.setattr(base, "MAX_CALIBRATION_ROWS", 7)
    deep, sentences = load_shipped("text-deep"), [each["text"] for each in texts()]
    task = Task([Example(each["text"], each["label"]) for each in texts()])
    ((model, report),) = adapt(deep, [task])
    assert report["quality"]["accuracy"] > 0.7
    x = model.encoder.encode(model.prepare(sentences), deep.device)
    whole = deep.learner.predict(deep.theta, model.phi, x).values.softmax(1)
    monkeypatch.setattr(adapters, "TOKENS_PER_CHUNK", 3 * x.shape[1])
    parts = deep.learner.predict_each(deep.theta, [model.phi] * 2, x.tensor_split([4]))
    assert_close(torch.cat([part.values for part in parts]).softmax(1), whole, atol=0.03, rtol=0)
