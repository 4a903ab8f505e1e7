"""Compare an exported model with its source, on an 8-bit scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ganfuse.engine.deployable import Arrays, Deployable, Model
from ganfuse.errors import GanfuseError

FP32_LARGEST = 1.0
FP16_MEAN = 0.5
# Any rounding can tip a pixel between two classes, so label maps have a limit on how many tip.
CHANGED = {"fp32": 0.001, "fp16": 0.01}


@dataclass(frozen=True)
class Parity:
    """Differences where the output's range counts as 255, each from the case that was worst."""

    largest: float
    mean: float
    cases: int
    # For label maps: the share of all pixels that changed class.
    changed: float | None = None

    def __str__(self) -> str:
        figures = f"largest difference {self.largest:.3g}, mean {self.mean:.3g} of 255"
        labels = "" if self.changed is None else f"; {self.changed:.3%} of pixels changed class"
        return f"{figures}, at worst in {self.cases} cases{labels}"

    def fault(self, precision: str) -> str | None:
        """The limit that is broken. NaN breaks every limit."""
        if self.changed is not None:
            allowed = CHANGED[precision]
            return None if self.changed <= allowed else f"{allowed:.1%} of pixels to change class"
        if precision == "fp32":
            return None if self.largest <= FP32_LARGEST else f"a largest of {FP32_LARGEST:g}"
        return None if self.mean <= FP16_MEAN else f"a mean of {FP16_MEAN:g}"


def measure(
    found: Sequence[np.ndarray],
    wanted: Sequence[np.ndarray],
    span: float | np.ndarray,
    labels: bool = False,
) -> Parity:
    """Compare outputs case by case."""
    gaps = [
        np.abs(a.astype(np.float64) - b) * 255 / span for a, b in zip(found, wanted, strict=True)
    ]
    changed = np.concatenate([(gap != 0).any(1).ravel() for gap in gaps]).mean() if labels else None
    return Parity(
        largest=float(np.max([gap.max() for gap in gaps])),
        mean=float(np.max([gap.mean() for gap in gaps])),
        cases=len(gaps),
        changed=None if changed is None else float(changed),
    )


def check_parity(
    exported: Model, source: Callable[[Arrays], np.ndarray], deployable: Deployable, precision: str
) -> Parity:
    """Run both on every example, and raise if they differ by more than the precision allows."""
    wanted = [source(example) for example in deployable.examples]
    if not all(np.isfinite(output).all() for output in wanted):
        raise GanfuseError(
            "The model gives values that are not finite, so its training may have diverged. "
            "No file was written."
        )
    found = [exported.run(**example) for example in deployable.examples]
    for ours, theirs in zip(found, wanted, strict=True):
        if ours.shape != theirs.shape:
            raise GanfuseError(
                f"The export failed its parity check: it gives shape {ours.shape} in place of "
                f"{theirs.shape}. No file was written."
            )
    parity = measure(found, wanted, deployable.span, deployable.labels)
    if fault := parity.fault(precision):
        cure = " Use --precision fp32." if precision == "fp16" else ""
        raise GanfuseError(
            f"The export failed its parity check: {parity}, where {precision} allows {fault}. "
            f"No file was written.{cure}"
        )
    return parity
