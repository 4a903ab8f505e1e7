"""The JSON description that travels with a pix2pix generator. This file does not import torch."""

from typing import Any

from ganfuse.engine.data.sides import Side


def make_card(
    generator: dict[str, Any],
    source: Side,
    target: Side,
    size: tuple[int, int] = (256, 256),
    resize: bool = False,
    task: str | None = None,
    pairing: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """`generator` holds `type` and the net's keyword arguments. `size` is the training crop.

    With `resize`, every image is resized to `size` for the net, and its output is resized back.
    """
    return {
        "kind": "pix2pix",
        "generator": generator,
        "input": source.to_json(),
        "target": target.to_json(),
        "size": list(size),
        "resize": list(size) if resize else None,
        "task": task,
        "pairing": pairing or {"form": "photos" if task else "side-by-side", "input_side": "left"},
    }


def net_channels(source: Side, target: Side, task: str | None) -> tuple[int, int]:
    """The generator's input and output channels. Colourisation maps L to a and b."""
    return (1, 2) if task == "colorize" else (source.net_channels, target.net_channels)
