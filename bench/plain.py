"""The paper's networks in plain torch.nn. Nothing here comes from ganfuse."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STRIDED_LAYERS = {16: 1, 70: 3, 286: 5}


class ImageNorm(nn.Module):
    """Normalise each image on its own, with torch's own operators."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self.spelled_out(x)
        if len(x) == 1:
            # The paper's own operator, and the faster one.
            return F.batch_norm(x, None, None, self.weight, self.bias, training=True)
        return F.instance_norm(x, weight=self.weight, bias=self.bias)

    def spelled_out(self, x: Tensor) -> Tensor:
        """The form for the compiler: `instance_norm` would copy channels-last maps to NCHW."""
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        variance, mean = torch.var_mean(wide, (2, 3), correction=0, keepdim=True)
        scale = self.weight[:, None, None] * torch.rsqrt(variance + 1e-5)
        return ((wide - mean) * scale + self.bias[:, None, None]).to(x.dtype)


NORMS = {"image": ImageNorm, "batch": nn.BatchNorm2d, "none": nn.Identity}


class Generator(nn.Module):
    """The U-Net, or without `skips` the encoder-decoder. Odd sizes are padded by mirroring."""

    def __init__(
        self,
        inputs: int = 3,
        outputs: int = 3,
        depth: int = 8,
        width: int = 64,
        norm: str = "image",
        skips: bool = True,
        dropout_layers: tuple[int, ...] = (1, 2, 3),
    ) -> None:
        super().__init__()
        self.skips = skips
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        bias = norm == "none"
        widths = [width * min(2**level, 8) for level in range(depth)]
        for level, wide in enumerate(widths):
            innermost = level == depth - 1
            self.down.append(
                nn.Sequential(
                    nn.Conv2d(widths[level - 1] if level else inputs, wide, 4, 2, 1, bias=bias),
                    nn.Identity() if level == 0 or innermost else NORMS[norm](wide),
                    nn.ReLU(inplace=True) if innermost else nn.LeakyReLU(0.2, inplace=True),
                )
            )
        for number, level in enumerate(range(depth - 1, 0, -1), start=1):
            given = widths[level] * (2 if skips and number > 1 else 1)
            self.up.append(
                nn.Sequential(
                    nn.ConvTranspose2d(given, widths[level - 1], 4, 2, 1, bias=bias),
                    NORMS[norm](widths[level - 1]),
                    nn.Dropout(0.5) if number in dropout_layers and level > 1 else nn.Identity(),
                )
            )
        self.last = nn.ConvTranspose2d(width * (2 if skips and depth > 1 else 1), outputs, 4, 2, 1)
        self.apply(_initialise)

    def forward(self, image: Tensor) -> Tensor:
        x, maps = image, []
        height, width = image.shape[2:]
        for dim, side in ((2, height), (3, width)):
            if spare := -side % 2 ** len(self.down):
                x = torch.cat([x, x.flip(dim).narrow(dim, 0, spare)], dim)
        for layer in self.down:
            x = layer(x)
            maps.append(x)
        for layer, skip in zip(self.up, maps[-2::-1], strict=True):
            x = layer(x)
            x = F.relu(torch.cat([skip, x], 1) if self.skips else x, inplace=True)
        x = self.last(x).to(image.dtype).tanh()
        return x if x.shape[2:] == image.shape[2:] else x[:, :, :height, :width]


def discriminator(
    inputs: int = 6, field: int = 70, width: int = 64, norm: str = "image"
) -> nn.Sequential:
    """The PatchGAN that sees `field` × `field` pixels."""
    kernel, padding = (1, 0) if field == 1 else (4, 1)
    strides = [1, 1] if field == 1 else [2] * STRIDED_LAYERS[field] + [1]
    layers: list[nn.Module] = []
    for level, stride in enumerate(strides):
        wide = width * min(2**level, 8)
        bias = level == 0 or norm == "none"
        layers += [
            nn.Conv2d(inputs, wide, kernel, stride, padding, bias=bias),
            NORMS[norm](wide) if level else nn.Identity(),
            nn.LeakyReLU(0.2, inplace=True),
        ]
        inputs = wide
    return nn.Sequential(*layers, nn.Conv2d(inputs, 1, kernel, 1, padding)).apply(_initialise)


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | ImageNorm | nn.BatchNorm2d):
        nn.init.normal_(module.weight, 1.0 if module.weight.ndim == 1 else 0.0, 0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
