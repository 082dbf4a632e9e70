"""The rivals of the `text` benchmark. Each reads its episodes from a file, and adds its answers.

This file imports nothing from kshot, so that it runs beside the source of release 0.1.0.
"""

import json
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

SETFIT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
SETFIT_SHOTS = 8
SETFIT_TRAINING = {"max_steps": 10, "batch_size": 8, "max_length": 64}
SETFIT_QUERY_TOKENS = 256


def release(data: dict, count: int):
    """Yield the logits of the `text` that release 0.1.0 shipped."""
    from models.adaptation import Task, adapt
    from models.initialization import Initialization, shipped

    from models.examples import Example, digest_of

    start, texts = Initialization.from_bytes(shipped()["text"].read_bytes()), data["texts"]
    x = start.encoder.encode(texts, start.device)
    embeddings = dict(zip(map(digest_of, texts), x, strict=True))
    for key, (support, queries) in data["episodes"].items():
        examples = [Example(texts[row], data["labels"][row]) for row in support]
        ((model, _),) = adapt(start, [Task(examples, embeddings=dict(embeddings))])
        yield key, start.learner.predict(start.theta, model.phi, x[queries].float()).values


def setfit(data: dict, count: int):
    """Yield SetFit's logits for the first episodes. Its training is cut short."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    texts, labels = data["texts"], data["labels"]
    for key in (f"{SETFIT_SHOTS}/{number}" for number in range(count)):
        if key not in data["episodes"] or key in data["done"]:
            continue
        support, queries = data["episodes"][key]
        model = SetFitModel.from_pretrained(SETFIT_ENCODER)
        arguments = TrainingArguments(**SETFIT_TRAINING, report_to="none", save_strategy="no")
        rows = {"text": [texts[r] for r in support], "label": [labels[r] for r in support]}
        with (
            TemporaryDirectory() as folder,
            chdir(folder),
            redirect_stdout(sys.stderr),
            torch.autocast("cpu", torch.bfloat16, cache_enabled=False),
        ):
            model.model_body.max_seq_length = SETFIT_QUERY_TOKENS
            Trainer(model, arguments, Dataset.from_dict(rows)).train()
            model.model_body.max_seq_length = SETFIT_QUERY_TOKENS
            yield key, model.predict_proba([texts[r] for r in queries], batch_size=8).log()


def main(rival: str, count: str, *files: str) -> None:
    for path in map(Path, files):
        out = path.with_suffix(f".{rival}.json").resolve()
        done = json.loads(out.read_text()) if out.exists() else {}
        data = json.loads(path.read_text()) | {"done": done}
        if rival == "release" and done:
            continue
        for key, logits in {"release": release, "setfit": setfit}[rival](data, int(count)):
            confidence, guess = logits.detach().softmax(1).max(1)
            done[key] = guess.tolist(), confidence.tolist()
            out.write_text(json.dumps(done))


if __name__ == "__main__":
    main(*sys.argv[1:])
