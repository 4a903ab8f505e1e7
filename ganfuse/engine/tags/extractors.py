"""The frozen nets that turn a photo into features."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from ganfuse.engine.blank import without_initialisation
from ganfuse.engine.tags.designs import DESIGNS
from ganfuse.engine.tags.dino import Dino
from ganfuse.errors import GanfuseError

log = logging.getLogger("ganfuse")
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
        pixels = torch.from_numpy(np.require(photo, requirements=["C", "W"])).permute(2, 0, 1)[None]
        return F.interpolate(pixels, (self.design.side,) * 2, mode="bicubic", antialias=True)[0]

    @torch.inference_mode()
    def __call__(self, shrunk: Sequence[Tensor]) -> np.ndarray:
        """N×features float32."""
        x = (torch.stack(list(shrunk)).to(self.device) - self.mean) / self.spread
        return self.net(x.contiguous(memory_format=torch.channels_last)).cpu().numpy()


def _build(name: str, weights: Mapping[str, Tensor] | None) -> nn.Module:
    design = DESIGNS[name]
    if design.weights is None:
        return nn.Flatten()
    with without_initialisation():
        net = Dino(design.side) if name == "dinov2-small" else _headless(design.weights)
    if not weights:
        published = _download(f"timm/{design.weights}")
        if isinstance(net, Dino):
            published = net.fitted(published)
        weights = {key: published[key] for key in net.state_dict()}
    try:
        net.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise GanfuseError(f"The model is damaged: its extractor is not {name}.") from error
    return net


def _headless(name: str) -> nn.Module:
    import timm

    return timm.create_model(name, num_classes=0)


def _download(repository: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # Asking the Hub for a newer file would cost time, and would not match the cached features.
    path = try_to_load_from_cache(repository, "model.safetensors")
    try:
        if not isinstance(path, str):
            log.info("downloading %s", repository)
            path = hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        raise GanfuseError(
            f"cannot download {repository} from the Hugging Face Hub. Connect this machine, or "
            "set HF_HOME to a copy of a cache that holds it."
        ) from error
    return load_file(path)
