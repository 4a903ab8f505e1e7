"""A tagger's score on held-out photos, and some of them with their true and generated tags."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from ganfuse.engine.tags.card import Card
from ganfuse.engine.tags.dataset import Example, count_tags
from ganfuse.engine.tags.deployed import Tagger
from ganfuse.engine.tags.features import previews
from ganfuse.engine.tags.scores import TAGS_A_PHOTO, score
from ganfuse.engine.tags.vote import best_words
from ganfuse.engine.task import Validation
from ganfuse.errors import GanfuseError


class Validator:
    """F1 on a few hundred photos is too noisy to choose a model by, so there is no criterion."""

    def __init__(
        self, card: Card, examples: Sequence[Example], features: np.ndarray, unseen: bool
    ) -> None:
        self.card, self.features, self.unseen = card, features, unseen
        self.true = [example.tags for example in examples]
        self.words = count_tags(examples).keys() & set(card.words)
        self.pictures = previews([example.photo for example in examples])

    @torch.no_grad()
    def __call__(self, generator: nn.Module) -> Validation:
        tagger = Tagger(generator, self.card.draws)
        try:
            given = best_words(
                lambda rows: tagger(torch.tensor(rows).to(tagger.noise)).cpu().numpy(),
                self.card,
                self.features,
                TAGS_A_PHOTO,
            )
        except GanfuseError as error:
            return Validation({}, warnings=[str(error)])
        scores = score(given, self.true, self.words) if self.unseen and self.words else {}
        return Validation(
            {name: scores[name] for name in ("f1", "precision", "recall") if name in scores},
            pictures=[[picture] for picture in self.pictures.values()],
            captions=[
                f"true: {', '.join(self.true[at])}\ngenerated: {', '.join(given[at])}"
                for at in self.pictures
            ],
            warnings=[] if self.unseen else ["No photos are held out, so these are training ones."],
        )
