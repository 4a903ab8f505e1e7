"""A small classifier that judges samples. It learns from real images and never meets the GAN."""

import logging
import math
from contextlib import suppress

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.cache import cache_dir
from ganfuse.engine import tensorfile
from ganfuse.engine.cgan.data import Classes
from ganfuse.errors import GanfuseError
from ganfuse.files import atomic

# Part of the cached files' names: raise it with any change to the net or its training.
VERSION = 1
BATCH = 100
LONGEST_SIDE = 48
log = logging.getLogger("ganfuse")


class Classifier(nn.Module):
    """Convolutions down to a map of at most 4×4, and a linear layer."""

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        height, width, channels = shape
        self.shrink = math.ceil(max(height, width) / LONGEST_SIDE)
        sides = [math.ceil(side / self.shrink) for side in (height, width)]
        layers: list[nn.Module] = []
        for outputs, halves in ((24, True), (48, True), (48, False), (96, True), (96, True)):
            stride = 2 if halves and max(sides) > 4 else 1
            convolution = nn.Conv2d(channels, outputs, 3, stride, 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
            channels, sides = outputs, [math.ceil(side / stride) for side in sides]
        last = nn.Linear(channels * math.prod(sides), classes)
        self.layers = nn.Sequential(*layers, nn.Flatten(), last)

    def forward(self, images: Tensor) -> Tensor:
        """Logits for N×H×W×C uint8 images."""
        return self.layers(
            F.avg_pool2d(images.permute(0, 3, 1, 2) / 255, self.shrink, ceil_mode=True)
        )

    @torch.no_grad()
    def labels(self, images: Tensor) -> Tensor:
        """The likeliest class of each image."""
        return torch.cat([self(block).argmax(1) for block in images.split(500)])


def classifier(data: Classes, device: torch.device) -> Classifier:
    """The classifier of this training set, trained on first use and then read from the cache."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        net = Classifier(data.train.images.shape[1:], len(data.names)).to(device)
    name = f"{data.fingerprint}-{VERSION}.safetensors"
    with suppress(GanfuseError, OSError):
        net.load_state_dict(tensorfile.read_tensors(cache_dir("classifiers") / name))
        return net.eval()
    log.info("Training a classifier on the real images. Later calls will reuse it.")
    _train(net, data, device)
    try:
        with atomic(cache_dir("classifiers") / name) as partial:
            tensorfile.write(partial, {}, net.state_dict())
    except (GanfuseError, OSError) as error:
        log.warning("the classifier is not cached (%s). Set GANFUSE_CACHE to keep it.", error)
    return net.eval()


def _train(net: Classifier, data: Classes, device: torch.device) -> None:
    images, labels = (torch.from_numpy(array).to(device) for array in data.train)
    steps = min(1500, max(100, 30 * len(labels) // BATCH))
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps)
    random = torch.Generator().manual_seed(0)
    examples = torch.from_numpy(data.balanced())
    epochs = math.ceil(steps * BATCH / len(examples))
    order = torch.cat([torch.randperm(len(examples), generator=random) for _ in range(epochs)])
    reach = min(images.shape[1:3]) // 14
    shifts = torch.randint(-reach, reach + 1, (steps, 2), generator=random).tolist()
    for batch, shift in zip(examples[order].to(device).split(BATCH), shifts, strict=False):
        logits = net(images[batch].roll(shift, (1, 2)))
        optimizer.zero_grad()
        F.cross_entropy(logits, labels[batch], label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
