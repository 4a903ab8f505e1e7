"""What decides a tagger's run. This file does not import torch."""

from dataclasses import dataclass
from typing import Literal

from ganfuse.engine.settings import Settings
from ganfuse.engine.tags.designs import DESIGNS
from ganfuse.errors import GanfuseError

NOISE_SIZE = 100
EPOCHS, LEAST_STEPS = 10, 1200
LIMITS = {
    "hold_out": (0, 100_000),
    "max_words": (2, 20_000),
    "word_size": (2, 4096),
    "width": (4, 4096),
    "dropout": (0, 0.95),
    "feature_dropout": (0, 0.95),
    "word_weight": (0, 1000),
    "adversarial_weight": (0, 1000),
    "word_noise": (0, 100),
    "draws": (1, 1000),
    "nearest": (0, 20_000),
    "top": (1, 20_000),
    "rarity": (0, 2),
}


@dataclass(frozen=True, kw_only=True)
class TagsSettings(Settings):
    """Recipes set most of these. An example is one tag of one photo."""

    # None, without `steps`, is EPOCHS, or more on a set that would give under LEAST_STEPS.
    epochs: int | None = None  # type: ignore[assignment]
    batch_size: int = 128
    extractor: str = "dinov2-small"
    # Without a val.tsv, a tenth of the photos is held out, and at most this many.
    hold_out: int = 200

    # The most frequent tags are kept.
    max_words: int = 2000
    # A word2vec or GloVe file. Without one, skip-gram learns `word_size` numbers for each tag.
    vectors: str | None = None
    word_size: int = 200
    whiten: bool = True

    nets: Literal["joint", "paper"] = "joint"
    # For the joint nets.
    width: int = 512
    dropout: float = 0.0
    feature_dropout: float = 0.2
    adversarial_weight: float = 1.0
    # The weight of the cross-entropy that asks a sample to lie nearest to its example's tag.
    word_weight: float = 1.0
    # The spread of the noise on the vectors that D sees, where a word's own numbers have 1.
    word_noise: float = 4.0

    # The vote: each of `draws` samples votes for its `nearest` words, or with 0 shares one vote
    # among all words by closeness. Votes are divided by a word's frequency to the power `rarity`.
    draws: int = 100
    nearest: int = 0
    rarity: float = 0.5
    top: int = 5

    def __post_init__(self) -> None:
        if self.extractor not in DESIGNS:
            raise GanfuseError(
                f"extractor {self.extractor!r} is not known. Choose from {', '.join(DESIGNS)}."
            )
        for name, (least, most) in LIMITS.items():
            if not least <= (value := getattr(self, name)) <= most:
                raise GanfuseError(f"{name} must be from {least} to {most:,}, not {value}.")
        if not self.adversarial_weight and not self.word_weight:
            raise GanfuseError("adversarial_weight and word_weight cannot both be 0.")

    def total_steps(self, examples: int) -> int:
        if self.steps or self.epochs:
            return super().total_steps(examples)
        return max(LEAST_STEPS, EPOCHS * examples // self.batch_size)
