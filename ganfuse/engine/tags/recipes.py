"""Named settings for taggers."""

from collections.abc import Callable

from ganfuse.engine.tags.settings import TagsSettings


def joint() -> TagsSettings:
    """Small nets on DINOv2 features, tuned on photos held out of Corel5k's training set."""
    return TagsSettings(lr=1e-3, decay=0.5, ema=0.99)


def paper() -> TagsSettings:
    """Mirza and Osindero's features, nets, objective and vote."""
    return TagsSettings(
        extractor="vgg16",
        nets="paper",
        whiten=False,
        word_weight=0,
        word_noise=0,
        dropout=0.5,
        feature_dropout=0,
        nearest=20,
        rarity=0,
        top=10,
        batch_size=100,
    )


def tiny() -> TagsSettings:
    """A few steps of narrow nets on the photos' own colours, for tests. It downloads nothing."""
    return TagsSettings(
        extractor="thumbnail",
        word_noise=1,
        steps=4,
        batch_size=16,
        lr=4e-3,
        width=32,
        word_size=16,
        draws=8,
    )


RECIPES: dict[str, Callable[[], TagsSettings]] = {
    recipe.__name__: recipe for recipe in (joint, paper, tiny)
}
DEFAULT = "joint"
