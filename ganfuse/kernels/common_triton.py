"""Pieces that several Triton kernels share."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def wait_for_inputs(OVERLAP: tl.constexpr) -> None:
    """From Hopper on, a kernel starts while the one before it runs, and waits here for its end."""
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def fold(key: tl.tensor, value: tl.tensor) -> tl.tensor:
    """`hashing.fold`."""
    base = key.to(tl.uint64) * 742938285 + value.to(tl.uint64) * 950706376 + 1013904223
    base = _remainder(base)
    square = _remainder(base * base)
    return _remainder(_remainder(square * square) * base)


@triton.jit
def _remainder(x: tl.tensor) -> tl.tensor:
    # Modulo 2**31 - 1, the bits from 31 up weigh the same as the lowest ones.
    x = (x & 2147483647) + (x >> 31)
    folded = ((x & 2147483647) + (x >> 31)).to(tl.uint32)
    return tl.where(folded >= 2147483647, folded - 2147483647, folded).to(tl.uint64)


@triton.jit
def activate(h: tl.tensor, slope: tl.tensor, TANH: tl.constexpr) -> tl.tensor:
    """tanh, or else the identity above zero and `slope` below."""
    if TANH:
        decay = tl.exp(-2 * tl.abs(h))
        y = tl.where(h < 0, decay - 1, 1 - decay) / (1 + decay)
    else:
        y = tl.where(h > 0, h, h * slope)
    return y


@triton.jit
def store_activated(
    total: tl.tensor, bias: tl.tensor, slope: tl.tensor,
    pixel: tl.tensor, channel: tl.tensor, mask: tl.tensor,
    out: tl.tensor, out_pitch: tl.tensor, skip: tl.tensor, skip_pitch: tl.tensor,
    TANH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A convolution's epilogue. Without a `slope` there is no activation. Gives what it stored."""
    if bias is not None:
        total += bias
    if slope is not None:
        total = activate(total, slope, TANH)
    result = total.to(out.dtype.element_ty)
    tl.store(out + (pixel * out_pitch + channel), result, mask)
    if skip is not None:
        tl.store(skip + (pixel * skip_pitch + channel), tl.where(result > 0, result, 0.0), mask)
    return result


@triton.jit
def load_sum(
    pointers: tl.tensor, mask: tl.tensor, parts: tl.tensor, stride: tl.tensor, UNROLL: tl.constexpr
) -> tl.tensor:
    """The float32 sum of `parts` tiles, `stride` apart. UNROLL is 0 if there is only one."""
    if UNROLL == 0:
        total = tl.load(pointers, mask, 0.0).to(tl.float32)
    else:
        total = tl.zeros(pointers.shape, tl.float32)
        # Unrolled loads are in flight together; a plain loop would wait for each in turn.
        for first in range(0, parts, UNROLL):
            for extra in tl.static_range(UNROLL):
                part = first + extra
                total += tl.load(pointers + part * stride, mask & (part < parts), 0.0)
    return total


@triton.jit
def moments_of(z: tl.tensor, mask: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Each column's mean and sum of squared deviations, over its `count` unmasked rows."""
    wide, count = z.to(tl.float32), tl.maximum(count, 1.0)
    mean = tl.sum(tl.where(mask, wide, 0.0), 0) / count
    if z.dtype == tl.float32:
        # Narrower values add up almost exactly. These need a second look under a large mean.
        mean += tl.sum(tl.where(mask, wide - mean[None, :], 0.0), 0) / count
    deviation = tl.where(mask, wide - mean[None, :], 0.0)
    return mean, tl.sum(deviation * deviation, 0)


@triton.jit
def store_moments(
    moments: tl.tensor, mask: tl.tensor, count: tl.tensor, mean: tl.tensor, spread: tl.tensor,
    channels: tl.tensor,
) -> None:  # fmt: skip
    """Write one tile's row of a tiles × 3 × channels table."""
    tl.store(moments, count + tl.zeros_like(mean), mask)
    tl.store(moments + channels, mean, mask)
    tl.store(moments + 2 * channels, spread, mask)
