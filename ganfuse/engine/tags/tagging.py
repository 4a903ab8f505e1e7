"""Tagging photos with an opened model, whichever file it came from."""

from collections.abc import Iterator, Sequence

import numpy as np

from ganfuse.engine.deployable import Model
from ganfuse.engine.tags.card import Card
from ganfuse.engine.tags.features import Features, Photo
from ganfuse.engine.tags.vote import best_words


class Tagging:
    """A model file brings its own extractor. An exported one names it, and it is downloaded."""

    def __init__(self, model: Model, device: str = "auto") -> None:
        self.model, self.card = model, Card.from_json(model.card)
        stored = getattr(model, "stored", None)
        device = getattr(model, "device", "cpu") if stored else device
        self.features = Features(self.card.extractor, device, stored and stored.attachments)
        self._seed = (
            {"seed": np.zeros(1, np.int64)} if "seed" in getattr(model, "inputs", ()) else {}
        )

    def of_features(self, features: np.ndarray, top: int) -> list[list[str]]:
        """The `top` tags for each of N×F rows, best first."""
        return best_words(
            lambda rows: self.model.run(features=rows, **self._seed), self.card, features, top
        )

    def of_photos(self, photos: Sequence[Photo], top: int) -> Iterator[tuple[int, list[str]]]:
        """Each photo's place and tags, as they are ready. Nothing about them is kept."""
        for places, batch in self.features.batches(photos):
            yield from zip(places, self.of_features(batch, top), strict=True)
