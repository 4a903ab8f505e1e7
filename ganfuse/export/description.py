"""What an exported file says about itself, as JSON in its metadata."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ganfuse.engine.deployable import Axis
from ganfuse.errors import GanfuseError

KEY = "ganfuse"
FORMAT = 1


@dataclass(frozen=True)
class Description:
    """The model's card, and the choices made at export."""

    card: dict[str, Any]
    inputs: Mapping[str, tuple[int | Axis, ...]]
    precision: str
    noise: bool
    # The name of the engine that the file was written to accompany.
    engine: str | None = None

    def to_json(self) -> str:
        """The value stored under KEY."""
        return json.dumps({"format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, metadata: Mapping[str, str], path: Path) -> "Description":
        """Parse the metadata of the ONNX file at `path`."""
        if KEY not in metadata:
            raise GanfuseError(
                f"{path} does not describe its model, so it was not written by `ganfuse export`. "
                "Export the model again."
            )
        try:
            found = json.loads(metadata[KEY])
            if found["format"] > FORMAT:
                raise GanfuseError(f"{path} was written by a newer ganfuse. Upgrade to open it.")
            inputs = {
                name: tuple(Axis(**axis) if isinstance(axis, dict) else axis for axis in shape)
                for name, shape in found["inputs"].items()
            }
            return cls(found["card"], inputs, found["precision"], found["noise"], found["engine"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise GanfuseError(f"{path} has a damaged description. Export it again.") from error

    @property
    def digest(self) -> str:
        """An engine's name, which ties it to the ONNX file that holds its description."""
        return hashlib.sha256(
            json.dumps([self.card, self.noise], sort_keys=True).encode()
        ).hexdigest()
