"""The frozen nets that turn a photo into features."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.blank import without_initialisation
from ganfuse.engine.tags.designs import DESIGNS
from ganfuse.errors import GanfuseError

IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Extractor:
    """One design, with the weights that a model file holds or else with downloaded ones."""

    def __init__(
        self, name: str, device: torch.device, weights: Mapping[str, Tensor] | None = None
    ) -> None:
        self.design, self.device = DESIGNS[name], device
        self.net = _build(name, weights).to(device).eval().requires_grad_(False)
        self.mean, self.spread = (
            255 * torch.tensor(values, device=device)[:, None, None]
            for values in (IMAGENET_MEAN, IMAGENET_SPREAD)
        )

    def shrink(self, photo: np.ndarray) -> Tensor:
        """H×W×3 uint8 at the net's size, as 3×side×side on the CPU."""
        pixels = torch.from_numpy(np.require(photo, requirements="CW")).permute(2, 0, 1)[None]
        return F.interpolate(pixels, (self.design.side,) * 2, mode="bicubic", antialias=True)[0]

    @torch.inference_mode()
    def __call__(self, shrunk: Sequence[Tensor]) -> np.ndarray:
        """N×features float32."""
        x = (torch.stack(list(shrunk)).to(self.device) - self.mean) / self.spread
        if prefix := getattr(self.net, "num_prefix_tokens", 0):
            # The class token names the subject, and the patches add the surroundings.
            tokens = self.net.forward_features(x)  # type: ignore[operator]
            return torch.cat([tokens[:, 0], tokens[:, prefix:].mean(1)], 1).cpu().numpy()
        return self.net(x.contiguous(memory_format=torch.channels_last)).cpu().numpy()


def _build(name: str, weights: Mapping[str, Tensor] | None) -> nn.Module:
    design = DESIGNS[name]
    if design.weights is None:
        return nn.Flatten()
    import timm

    sized = {"img_size": design.side} if design.weights.startswith("vit") else {}
    if not weights:
        try:
            with without_initialisation():
                return timm.create_model(design.weights, pretrained=True, num_classes=0, **sized)
        except OSError as error:
            raise GanfuseError(
                f"cannot download timm/{design.weights}, the {name} extractor, from the Hugging "
                "Face Hub. Connect this machine, or set HF_HOME to a copy of a cache that holds it."
            ) from error
    with without_initialisation():
        net = timm.create_model(design.weights, num_classes=0, **sized)
    try:
        net.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise GanfuseError(f"The model is damaged: its extractor is not {name}.") from error
    return net
