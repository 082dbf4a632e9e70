"""Results as Markdown tables."""

import os
from collections.abc import Iterable, Sequence

import torch

from kshot.models.devices import has_bfloat16
from kshot.models.evaluation.scoring import Score


def hardware() -> str:
    name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    bfloat16 = "with" if has_bfloat16(torch.device("cpu")) else "without"
    return f"{os.cpu_count()} cores of {name} {bfloat16} bf16, torch {torch.__version__}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(
            f"| {' | '.join(f'{c:.3g}' if isinstance(c, float) else str(c) for c in row)} |",
            flush=True,
        )


def mean(values: Iterable[float], digits: int = 1, sign: str = "") -> str:
    """With its 95% interval."""
    score = Score.of(values)
    return f"{score.mean:{sign}.{digits}f} ± {score.interval:.{digits}f}"
