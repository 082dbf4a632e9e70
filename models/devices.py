"""Which processor to use, and at what precision."""

from functools import cache

import torch

from models.errors import KshotError


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise KshotError(f"the device {name!r} can't be used: {error}") from error
    # TF32 convolutions would exceed the drift allowed in float32.
    torch.backends.cudnn.allow_tf32 = False
    return device


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the processor has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(
        capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    )
