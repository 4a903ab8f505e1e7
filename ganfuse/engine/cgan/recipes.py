"""Named settings for class-conditional GANs."""

from collections.abc import Callable

from ganfuse.engine.cgan.settings import CganSettings


def conv() -> CganSettings:
    """Convolutional nets for any set. The steps make 10 epochs of MNIST."""
    return CganSettings(steps=5000, lr=6e-4, beta2=0.99, decay=0.5, ema=0.995, augment="auto")


def paper() -> CganSettings:
    """Mirza and Osindero's nets and schedule."""
    return CganSettings(
        nets="maxout",
        noise="uniform",
        keep="parzen",
        epochs=100,
        optimizer="sgd",
        lr=0.1,
        lr_divisor=1.00004,
        beta1=0.5,
        final_beta1=0.7,
        image_dropout=0.5,
        spreads="wide",
    )


def maxout() -> CganSettings:
    """The paper's nets with Gaussian noise, Adam, a faster D and a weight average."""
    return CganSettings(
        nets="maxout",
        epochs=100,
        lr=4e-4,
        lr_ratio=3,
        beta2=0.99,
        ema=0.999,
        decay=0.5,
        spreads="wide",
    )


def embedding() -> CganSettings:
    """The label-embedding perceptrons."""
    return CganSettings(nets="embedding", epochs=100, loss="least-squares", dropout=0.4)


def tiny() -> CganSettings:
    """A few steps of narrow nets, for tests."""
    return CganSettings(steps=4, batch_size=8, width=4, ema=0.9)


RECIPES: dict[str, Callable[[], CganSettings]] = {
    recipe.__name__: recipe for recipe in (conv, paper, maxout, embedding, tiny)
}
DEFAULT = "conv"
