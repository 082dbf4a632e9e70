"""The rival: FastAPI with dynamic batching over transformers, and a scikit-learn head per task.

It takes kshot's requests, keeps its heads in memory, and has the precision, kind of attention
and batch sizes that measured fastest.
"""

import asyncio
import base64
import io
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoTokenizer

from kshot.models.devices import has_bfloat16
from kshot.models.modalities.image import IMAGE_ENCODER
from kshot.models.modalities.text import TEXT_ENCODER

PROMPT = "query: "
"""The E5 encoders expect this before every text."""
TEXT_BATCH, IMAGE_BATCH = 32, 8
DTYPE = torch.bfloat16 if has_bfloat16(torch.device("cpu")) else torch.float32
ATTENTION = "eager" if torch.bfloat16 == DTYPE else "sdpa"
MEAN, SPREAD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])

app = FastAPI()
tokenizer = AutoTokenizer.from_pretrained(TEXT_ENCODER)
# One thread does all of PyTorch's work, which keeps OpenMP at its fastest.
model_thread = ThreadPoolExecutor(1)
text_model, image_model = (
    model_thread.submit(
        AutoModel.from_pretrained, name, dtype=DTYPE, attn_implementation=ATTENTION
    ).result()
    for name in (TEXT_ENCODER, IMAGE_ENCODER)
)
heads: dict[str, LogisticRegression] = {}
waiting: list[tuple[list[Any], asyncio.Future]] = []
busy = asyncio.Lock()
warnings.simplefilter("ignore")


def pixels(inputs: list[dict]) -> list[np.ndarray]:
    images = (Image.open(io.BytesIO(base64.b64decode(each["image"]))) for each in inputs)
    return [np.asarray(ImageOps.fit(image.convert("RGB"), (224, 224))) for image in images]


@torch.inference_mode()
def embed(items: list[Any]) -> np.ndarray:
    """Sorted by length and in batches, as sentence-transformers does it."""
    order, parts = np.argsort([-len(item) for item in items]), []
    size = TEXT_BATCH if isinstance(items[0], str) else IMAGE_BATCH
    for start in range(0, len(items), size):
        batch = [items[index] for index in order[start : start + size]]
        if isinstance(batch[0], str):
            tokens = tokenizer(
                batch, padding=True, truncation=True, max_length=256, return_tensors="pt"
            )
            parts.append(
                (text_model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)
            )
        else:
            x = (torch.from_numpy(np.stack(batch)) / 255 - MEAN) / SPREAD
            parts.append(image_model(x.permute(0, 3, 1, 2).to(DTYPE)).pooler_output)
    return F.normalize(torch.cat(parts).float()).numpy()[np.argsort(order)]


async def batched(inputs: list[dict]) -> np.ndarray:
    """Whoever finds the model free runs everything that waits."""
    loop = asyncio.get_running_loop()
    items = (
        [PROMPT + e["text"] for e in inputs]
        if "text" in inputs[0]
        else await asyncio.to_thread(pixels, inputs)
    )
    waiting.append((items, own := loop.create_future()))
    async with busy:
        if not own.done():
            batch, waiting[:] = waiting[:], []
            x = await loop.run_in_executor(
                model_thread, embed, [i for each, _ in batch for i in each]
            )
            ends = np.cumsum([len(each) for each, _ in batch])
            for (_, future), rows in zip(batch, np.split(x, ends), strict=False):
                future.set_result(rows)
    return own.result()


@app.get("/readyz")
async def ready() -> None:
    pass


@app.put("/v1/tasks/{id}")
async def put(id: str, request: Request) -> JSONResponse:
    support = (await request.json())["support"]
    head = LogisticRegression(C=100, max_iter=1000)
    heads[id] = await asyncio.to_thread(
        head.fit, await batched(support), [e["label"] for e in support]
    )
    return JSONResponse({"id": id}, 201)


@app.post("/v1/tasks/{id}/predictions")
async def predict(id: str, request: Request) -> JSONResponse:
    shares = heads[id].predict_proba(await batched((await request.json())["inputs"]))
    labels = heads[id].classes_.tolist()
    return JSONResponse(
        {"predictions": [dict(zip(labels, row, strict=True)) for row in shares.tolist()]}
    )
