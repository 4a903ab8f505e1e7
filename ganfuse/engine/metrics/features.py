"""The pretrained nets whose features FID and KID compare."""

import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganfuse.engine.metrics.realism import CANONICAL
from ganfuse.errors import GanfuseError

PATIENCE_SECONDS = 15

Net = Callable[[Tensor], Tensor]


class WeightsUnavailable(Exception):
    """A feature net's weights are not in the cache and could not be downloaded."""


class FeatureNet:
    """CANONICAL, the Inception weights of published FIDs, or any timm net, named `timm/NAME`."""

    def __init__(self, name: str, device: torch.device) -> None:
        if name != CANONICAL and not name.startswith("timm/"):
            raise GanfuseError(
                f"--features {name} is not known. Give {CANONICAL}, none, or a timm model such "
                "as timm/resnet18.a1_in1k."
            )
        self.device = device
        try:
            self.net = _canonical(device) if name == CANONICAL else _timm(name, device)
        except OSError as error:
            raise WeightsUnavailable(str(error).partition("\n")[0]) from error

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[np.ndarray]) -> Tensor:
        """N×D features, on the CPU, of a batch of H×W×3 uint8 pictures of any sizes."""
        runs = (np.stack(list(run)) for _, run in groupby(pictures, key=np.shape))
        batches = (torch.from_numpy(run).to(self.device).permute(0, 3, 1, 2) for run in runs)
        return torch.cat([self.net(batch) for batch in batches]).cpu()


def _canonical(device: torch.device) -> Net:
    from torch_fidelity import FeatureExtractorInceptionV3

    with _impatient():
        net = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"]).to(device)
    return lambda batch: net(batch)[0]


def _timm(name: str, device: torch.device) -> Net:
    import timm

    if name.removeprefix("timm/") not in timm.list_pretrained():
        raise GanfuseError(
            f"--features {name}: timm has no such weights. Give the whole name, as in "
            "timm/resnet18.a1_in1k."
        )
    net = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0)
    net = net.to(device).eval()
    config = timm.data.resolve_model_data_config(net)
    mean, std = (torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std"))

    def features(batch: Tensor) -> Tensor:
        resized = F.interpolate(
            batch / 255, config["input_size"][1:], mode="bilinear", antialias=True
        )
        return net((resized - mean) / std)

    return features


@contextmanager
def _impatient() -> Iterator[None]:
    """torch.hub sets no timeout, and would wait for minutes behind a firewall."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(PATIENCE_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
