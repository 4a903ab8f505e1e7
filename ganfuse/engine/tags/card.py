"""The description that is stored with a tagger's generator. This file does not import torch."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from ganfuse.engine.tags.designs import DESIGNS
from ganfuse.engine.tags.settings import LIMITS
from ganfuse.engine.tags.tables import tidy
from ganfuse.errors import GanfuseError

MOST_FEATURES = 65536


@dataclass(frozen=True, kw_only=True)
class Card:
    """Fields that share a name with a setting mean the same."""

    # The most frequent first, and the number of training photos that have each.
    words: list[str]
    counts: list[int]
    # None for a model that learned from features.
    extractor: str | None
    features: int
    word_size: int
    nets: str
    width: int
    draws: int
    nearest: int
    rarity: float
    top: int
    hold_out: int
    max_words: int

    @classmethod
    def from_json(cls, card: dict[str, Any]) -> "Card":
        """Refuses another kind of model, and sizes that training would have refused."""
        if card["kind"] != "tags":
            raise GanfuseError(f"This is a {card['kind']} model, not a tagger.")
        try:
            given = {field.name: card[field.name] for field in fields(cls)}
            read = cls(**given)
            sound = (
                all(low <= given.get(name, low) <= high for name, (low, high) in LIMITS.items())
                and 2 <= len(read.words) == len(read.counts) <= read.max_words
                and all(tidy([word]) == (word,) for word in read.words)
                and min(read.counts) >= 1
                and 1 <= read.features <= MOST_FEATURES
                and (read.extractor is None or DESIGNS[read.extractor].features == read.features)
                and read.nets in ("joint", "paper")
            )
        except (KeyError, TypeError):
            sound = False
        if not sound:
            raise GanfuseError("The model's description is damaged, or from a newer ganfuse.")
        return read

    def to_json(self) -> dict[str, Any]:
        """Plain lists and numbers."""
        return {"kind": "tags", **asdict(self)}
