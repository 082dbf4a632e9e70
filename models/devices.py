"""Which processor to use, and at what precision."""

from functools import cache

import torch

from kshot.models.errors import KshotError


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


def fastest_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def has_packed_kernels(device: torch.device) -> bool:
    has_onednn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return bool(device.type == "cpu" and has_onednn and torch.cpu.get_capabilities().get("avx2"))


def has_int8(device: torch.device) -> bool:
    """Without VNNI, sums of int8 products are hardly faster, and can overflow."""
    capabilities = torch.cpu.get_capabilities()
    return has_packed_kernels(device) and bool(
        capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")
    )
