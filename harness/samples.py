"""Small generated tasks, in the API's form."""

import base64
import io

import numpy as np
from PIL import Image, ImageDraw

TICKETS = {
    "billing": ["I was charged twice", "please refund my payment", "the invoice total is wrong"],
    "delivery": ["my parcel never came", "where is my package?", "the courier lost my order"],
    "login": ["I forgot my password", "my account is locked", "the sign-in code does not work"],
}


def texts(by_label=TICKETS):
    return [{"text": text, "label": label} for label, group in by_label.items() for text in group]


def wave(seed, shots=10, queries=20):
    """A sinusoid's support set, queries and true values."""
    rng = np.random.default_rng(seed)
    amplitude, phase, x = (
        rng.uniform(0.1, 5),
        rng.uniform(0, np.pi),
        rng.uniform(-5, 5, shots + queries),
    )
    y = amplitude * np.sin(x - phase)
    support = [
        {"features": [a], "target": b}
        for a, b in zip(x[:shots].tolist(), y[:shots].tolist(), strict=True)
    ]
    return support, [{"features": [a]} for a in x[shots:]], y[shots:]


def saved(image, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def as_input(content):
    return {"image": base64.b64encode(content).decode()}


def character(name, hand):
    """The made-up character `name`, as `hand` draws it. Both are integers."""
    strokes = np.random.default_rng(name).uniform(15, 90, (3, 3, 2))
    strokes += np.random.default_rng([name, hand]).normal(0, 1.5, strokes.shape)
    image = Image.new("1", (105, 105), 1)
    for stroke in strokes:
        ImageDraw.Draw(image).line(stroke.flatten().tolist(), 0, 3)
    return saved(image)


def characters(shots, hand=0):
    """`shots` says how many examples each class has."""
    return [
        as_input(character(name, hand + shot)) | {"label": f"c{name}"}
        for name, count in enumerate(shots)
        for shot in range(count)
    ]


def inputs_of(examples):
    return [{k: v for k, v in e.items() if k in ("text", "image", "features")} for e in examples]


def shape(kind, seed, size=(96, 96)):
    """A red disc, a blue box or a green cross on white."""
    left, top, side = np.random.default_rng(seed).integers([5, 5, 45], [25, 25, 65]).tolist()
    image, box = Image.new("RGB", size, "white"), (left, top, left + side, top + side)
    pen = ImageDraw.Draw(image)
    if kind == "disc":
        pen.ellipse(box, "red")
    elif kind == "box":
        pen.rectangle(box, "blue")
    else:
        pen.line(box, "green", 8)
        pen.line((box[0], box[3], box[2], box[1]), "green", 8)
    return image


def shapes(shots=2):
    kinds = ("disc", "box", "cross")
    return [as_input(saved(shape(k, n))) | {"label": k} for k in kinds for n in range(shots)]


def history(seed, tasks=40, rows=40, useful=3, noise=8, constant=4):
    """Rows of many tasks, whose offsets and slopes differ widely. Most columns tell nothing."""
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-1, 3, useful + noise + constant)
    usual, table = rng.normal(0, 2, useful), []
    for task in range(tasks):
        x = rng.normal(size=(rows, useful + noise + constant))
        x[:, useful + noise :] = x[0, useful + noise :]
        y = rng.normal(50, 20) + x[:, :useful] @ rng.normal(usual, 3) + rng.normal(size=rows)
        for cells, target in zip(x * units, y, strict=True):
            table.append(
                {"task": f"t{task}", **{f"x{i}": c for i, c in enumerate(cells)}, "target": target}
            )
    return table
