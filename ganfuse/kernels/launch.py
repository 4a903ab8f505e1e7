"""Launch Triton kernels, or only compile them, many at a time. Triton is imported on first use."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

_compiling: ContextVar[list[Any] | None] = ContextVar("compiling", default=None)
# Triton's offsets are 32 bits wide, so larger tensors are left to torch.
MAX_ELEMENTS = 2**31 - 2**20


def launch(
    kernel: Any, grid: tuple[int, ...], *args: Any, early: Any = True, **options: Any
) -> None:
    """Start a kernel that calls `wait_for_inputs(OVERLAP)` before it touches memory.

    An `early` kernel takes its place on the GPU while the one before it still runs. That suits
    the chain of layers, and not the work beside it, which would wait in the chain's way.
    """
    overlap = capability() >= (9, 0)
    options.update(OVERLAP=overlap, launch_pdl=overlap and early)
    if capability() != (9, 0):
        # Given no limit, ptxas sets itself a low one, and off Hopper it then spills to keep to it.
        options["maxnreg"] = min(255, 2048 // options.get("num_warps", 4))
    compiled = _compiling.get()
    if compiled is None:
        kernel[grid](*args, **options)
    else:
        compiled.append(kernel.warmup(*args, grid=grid, **options))


@contextmanager
def compiling_only() -> Iterator[None]:
    """Inside, `launch` compiles on every core and runs nothing, so results are garbage.

    A kernel that fails here fails again, with its error, when it is really launched.
    """
    import triton

    device = torch.cuda.current_device()
    compiled: list[Any] = []
    token = _compiling.set(compiled)
    with ThreadPoolExecutor(os.cpu_count(), "triton", torch.cuda.set_device, (device,)) as pool:
        try:
            with triton.AsyncCompileMode(pool, ignore_errors=True):
                yield
        finally:
            _compiling.reset(token)
        list(pool.map(_build_launcher, {id(kernel): kernel for kernel in compiled}.values()))


def _build_launcher(kernel: Any) -> None:
    """Fill Triton's cache on disk with a kernel's launcher, which takes a run of the C compiler.

    The launcher itself is thrown away. All share one module name, so threads can mix them up.
    """
    import triton

    with suppress(Exception):
        kernel = kernel.result() if hasattr(kernel, "result") else kernel
        triton.runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)


def pitch(value: int) -> Any:
    """A channel count or stride, in the form that lets Triton use wide loads.

    It notices multiples of 16 by itself, and those then share one compiled kernel.
    """
    import triton.language as tl

    return value if value % 16 == 0 else tl.constexpr(value)


def cdiv(a: int, b: int) -> int:
    """Division, rounded up."""
    return -(-a // b)


def power_of_two(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << (value - 1).bit_length()


@cache
def capability() -> tuple[int, int]:
    """The GPU's compute capability, or zeros without one."""
    return torch.cuda.get_device_capability() if torch.cuda.is_available() else (0, 0)


@cache
def limits() -> tuple[int, int]:
    """The GPU's multiprocessors and a block's bytes of shared memory; an H100's without one."""
    if not torch.cuda.is_available():
        return 132, 227 * 1024
    device: Any = torch.cuda.get_device_properties(torch.cuda.current_device())
    return device.multi_processor_count, device.shared_memory_per_block_optin


@cache
def why_no_triton() -> str | None:
    """What keeps Triton from running on this GPU, if anything does."""
    if capability() < (8, 0):
        return "Triton needs compute capability 8.0"
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except ImportError:
        return "Triton is not installed"
    except Exception as error:
        return f"Triton cannot start, most often for want of a C compiler ({error})"
    return None
