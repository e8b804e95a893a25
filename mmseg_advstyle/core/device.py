"""Selection of the device, its precision and algorithms, and the thread count."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from ..errors import InputError

PRECISIONS = ("auto", "bf16", "fp32")


def select_device(name: str | None = None) -> torch.device:
    """Return the device called ``name``, by default a GPU if one is available.

    Raises:
        InputError: The device does not exist or cannot allocate a tensor.
    """
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use the device {name!r} ({error}). Try --device cpu.") from error


@contextmanager
def limit_threads(thread_count: int = 1) -> Iterator[None]:
    """Set the number of PyTorch's intra-op threads, and restore it on exit."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def is_bf16_faster(device: torch.device) -> bool:
    """Return whether ``device`` trains faster in bfloat16 than in float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    features = torch.cpu.get_capabilities()
    # Without AMX, only AMD's AVX-512 bf16 is faster than fp32. SSE4a identifies AMD.
    has_fast_avx512_bf16 = features.get("avx512_bf16") and features.get("sse4a")
    return device.type == "cpu" and bool(features.get("amx_bf16") or has_fast_avx512_bf16)


def is_winograd_faster() -> bool:
    """Return whether the default device is a CPU on which Winograd is faster than oneDNN."""
    features = torch.cpu.get_capabilities()
    is_avx2_only = bool(features.get("avx2") and not features.get("avx512_f"))
    return is_avx2_only and not torch.cuda.is_available()


def resolve_precision(precision: str, device: torch.device) -> str:
    """Return ``bf16`` or ``fp32``. For ``auto``, select the faster one on ``device``.

    Raises:
        InputError: ``precision`` is not in ``PRECISIONS``.
    """
    if precision not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if precision == "auto":
        return "bf16" if is_bf16_faster(device) else "fp32"
    return precision


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    """Autocast to ``precision``, unless the caller (``--amp``) has enabled autocast already."""
    is_enabled = torch.is_autocast_enabled() and device.type == "cuda"
    if is_enabled or resolve_precision(precision, device) == "fp32":
        return nullcontext()
    return torch.autocast(device.type, dtype=torch.bfloat16)


def is_eager_fp32_cpu(tensor: torch.Tensor) -> bool:
    """Return whether ``tensor`` is on a CPU in full precision, outside autocast and tracing."""
    return (
        not torch.compiler.is_compiling()
        and isinstance(tensor, torch.Tensor)  # torch.fx passes proxies
        and tensor.is_cpu
        and not torch._C._are_functorch_transforms_active()  # no public equivalent
        and tensor.element_size() >= 4
        and not torch.is_autocast_enabled("cpu")
    )
