"""What `train` is asked for, and what it answers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ganfuse.engine import modelfile
from ganfuse.engine.run import config


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `ganfuse.train`, which describes them."""

    kind: str
    data: Any
    out: Path
    recipe: str | None
    config: Path | None
    options: dict[str, Any]
    device: str
    compile: bool
    loader: str
    init: Path | None
    checkpoint_every: int | None
    validate_every: int | None
    log_every: int | None
    layers: bool
    progress: bool
    # When the call was made, in seconds since the epoch.
    began: float

    def settings(
        self,
        ranks: int = 1,
        init_card: dict[str, Any] | None = None,
        stored: dict[str, Any] | None = None,
    ) -> tuple[str, Any]:
        """The recipe's name and the settings, for a run that begins on this many ranks."""
        given = (self.kind, self.recipe, self.config, self.options)
        return config.resolve(*given, ranks, init_card, stored)


@dataclass(frozen=True)
class TrainResult:
    """A run as one call left it. The times are those of this call, and 0 if it took no step."""

    folder: Path
    step: int
    total_steps: int
    # The last validation's scores, and the step whose generator is in `model`.
    scores: dict[str, float] = field(default_factory=dict)
    model_step: int = 0
    first_step_seconds: float = 0.0
    # From the first step to the last, validation and checkpoints on the way included.
    training_seconds: float = 0.0
    # From the last step until it is validated and every file is on disk.
    saving_seconds: float = 0.0
    images_per_second: float = 0.0

    @property
    def model(self) -> Path:
        """The generator to use."""
        return self.folder / modelfile.MODEL

    @property
    def preview(self) -> Path:
        """The last validation's pictures."""
        return self.folder / "preview.png"
