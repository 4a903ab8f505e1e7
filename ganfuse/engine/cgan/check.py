"""What `train cgan` would find in DATA, and a picture of it."""

from pathlib import Path
from typing import Any

from ganfuse.engine.cgan.dataset import open_dataset
from ganfuse.engine.cgan.drawing import as_pictures
from ganfuse.engine.cgan.settings import CganSettings
from ganfuse.engine.check import Findings
from ganfuse.engine.data.pairs import some
from ganfuse.engine.images import write_image
from ganfuse.engine.report.sheet import sheet

_ROWS, _COLUMNS = 100, 10
_FEW = 20


def check(data: Any, settings: CganSettings, out: Path) -> Findings:
    """Raise the error that training would, or write a row of each class, as the nets see it."""
    classes, _ = open_dataset(data, settings)
    shown = classes.names[:_ROWS]
    rows = [classes.train.of_class(label, _COLUMNS) for label in range(len(shown))]
    write_image(out, sheet(as_pictures(rows), captions=shown))
    counts = dict(zip(classes.names, classes.counts.tolist(), strict=True))
    warnings = list(classes.warnings)
    if few := [name for name, count in counts.items() if count < _FEW]:
        warnings.append(f"Classes of under {_FEW} images are copied, not learned: {some(few)}.")
    lines = [
        classes.summary(),
        *(f"  {name}: {count:,} to train" for name, count in counts.items()),
    ]
    return Findings(lines + [f"Warning: {line}" for line in warnings], out)
