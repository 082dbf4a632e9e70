"""Choosing the device to compute on, and the precision that is fastest on it."""

import logging
from functools import cache

import torch

from kshot.models.errors import KshotError

log = logging.getLogger(__name__)


def pick_device(name: str = "auto") -> torch.device:
    """Return the named device after testing it. `auto` is the GPU if it works, else the CPU."""
    if name == "auto":
        try:
            return pick_device("cuda" if torch.cuda.is_available() else "cpu")
        except KshotError as error:
            log.warning("Using the CPU, because %s", error)
            return pick_device("cpu")
    if name.partition(":")[0] == "mps":
        raise KshotError(
            f"the device {name!r} can't be used: it has no float64, which the learners need; "
            "use cpu"
        )
    try:
        device = canonical_device(torch.device(name))
        # A build of PyTorch without kernels for this GPU can allocate on it, and fails only here.
        square = torch.ones(2, 2, dtype=torch.float64, device=device)
        (square @ square).sum().item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise KshotError(f"the device {name!r} can't be used: {reason}") from error
    # TF32 convolutions would exceed the drift allowed in float32.
    torch.backends.cudnn.allow_tf32 = False
    # cuDNN's attention, the default on Hopper, builds a new plan for every batch shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return device


@cache
def canonical_device(device: torch.device) -> torch.device:
    """Return the device as its tensors report it: `cuda:0` for `cuda`, and `cpu` for `cpu:0`."""
    return torch.empty(0, device=device).device


def describe_device(device: torch.device) -> dict[str, str | int | bool]:
    """Return what a start-up log should say about where and how the encoders compute."""
    return {
        "device": str(device),
        "device_name": torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else str(torch.cpu.get_capabilities().get("cpu_name", device.type)),
        "precision": str(fastest_dtype(device)).removeprefix("torch."),
        "int8": has_int8(device),
        "threads": torch.get_num_threads(),
    }


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(
        capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    )


def fastest_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def has_packed_kernels(device: torch.device) -> bool:
    """Return whether oneDNN's matrix products on prepacked weights can run here."""
    has_onednn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return bool(device.type == "cpu" and has_onednn and torch.cpu.get_capabilities().get("avx2"))


def has_int8(device: torch.device) -> bool:
    """Return whether the CPU has VNNI. Without it int8 is hardly faster, and can overflow."""
    capabilities = torch.cpu.get_capabilities()
    return has_packed_kernels(device) and bool(
        capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")
    )
