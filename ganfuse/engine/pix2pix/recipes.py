"""Named settings for pix2pix. docs/recipes.md holds the measurements behind them."""

from collections.abc import Callable

from ganfuse.engine.pix2pix.settings import Pix2PixSettings


def paper() -> Pix2PixSettings:
    """The paper's facades run, with the rate decay of the authors' PyTorch code."""
    return Pix2PixSettings(epochs=200, batch_size=1, decay=0.5)


def fast() -> Pix2PixSettings:
    """A larger batch, a weight average, a smooth decoder, and a D that judges the output alone."""
    return Pix2PixSettings(
        steps=7000,
        batch_size=8,
        lr=4e-4,
        beta1=0.0,
        decay=0.2,
        ema=0.999,
        # At 256 px, each image's statistics with four smooth layers grow blobs at fixed places.
        norm="batch",
        smooth_layers=8,
        augment=True,
        loss="l1+gan",
    )


def tiny() -> Pix2PixSettings:
    """Seconds on a CPU, for tests."""
    return Pix2PixSettings(epochs=2, batch_size=2, size=(32, 32), width=8, field=16, decay=0.5)


RECIPES: dict[str, Callable[[], Pix2PixSettings]] = {"paper": paper, "fast": fast, "tiny": tiny}
DEFAULT = "paper"
