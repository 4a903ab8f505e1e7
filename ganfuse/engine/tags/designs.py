"""The extractors that a tagger can use. This file does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Design:
    """A whole photo is squeezed to `side` × `side`, so that nothing at its edges is lost."""

    # timm's name for the weights, or None for the pixels themselves.
    weights: str | None
    side: int
    features: int


# Saved models and cached features rely on what each name computes: a change needs a new name.
DESIGNS = {
    "dinov2-small": Design("vit_small_patch14_reg4_dinov2.lvd142m", 196, 768),
    "vgg16": Design("vgg16.tv_in1k", 224, 4096),
    "resnet50": Design("resnet50.a1_in1k", 224, 2048),
    "thumbnail": Design(None, 4, 48),
}
