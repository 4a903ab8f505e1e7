"""The description that is stored with a class-conditional generator. It does not import torch."""

from dataclasses import asdict, dataclass
from typing import Any

from ganfuse.engine.cgan.settings import LONGEST_SIDE, MOST_CLASSES, MOST_WIDTH, SHORTEST_SIDE
from ganfuse.errors import GanfuseError


@dataclass(frozen=True, kw_only=True)
class Card:
    """`classes` are the names of the labels 0, 1, ...; `shape` is channels, height and width."""

    classes: list[str]
    shape: tuple[int, int, int]
    nets: str
    width: int
    noise: str
    # For data of more than 8 bits: the values that 0 and 255 stand for.
    levels: tuple[float, float] | None = None

    @classmethod
    def from_json(cls, card: dict[str, Any]) -> "Card":
        """Refuses another kind of model, and sizes that training would have refused."""
        if card["kind"] != "cgan":
            raise GanfuseError(f"This is a {card['kind']} model, not a class-conditional one.")
        try:
            channels, height, width = card["shape"]
            read = cls(
                **{name: card[name] for name in ("classes", "nets", "width", "noise")},
                shape=(channels, height, width),
                levels=card["levels"] and tuple(card["levels"]),
            )
            sound = (
                channels in (1, 3)
                and all(SHORTEST_SIDE <= side <= LONGEST_SIDE for side in (height, width))
                and 1 <= len(read.classes) <= MOST_CLASSES
                and all(isinstance(name, str) for name in read.classes)
                and 1 <= read.width <= MOST_WIDTH
                and read.nets in ("conv", "maxout", "embedding")
            )
        except (KeyError, TypeError, ValueError):
            sound = False
        if not sound:
            raise GanfuseError("The model's description is damaged.")
        return read

    def to_json(self) -> dict[str, Any]:
        """Plain lists and numbers."""
        fields = asdict(self).items()
        return {"kind": "cgan"} | {k: list(v) if isinstance(v, tuple) else v for k, v in fields}
