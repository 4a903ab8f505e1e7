"""Plain torch nets whose state dicts have the names that the pix2pix authors' code saves."""

import torch
from torch import nn

NORMS = {"batch": nn.BatchNorm2d, "instance": nn.InstanceNorm2d, "none": nn.Identity}


class Named(nn.Module):
    """A sequence under an attribute name, and how its result meets its input."""

    def __init__(self, layers, name="model", join=lambda x, y: y):
        super().__init__()
        self.add_module(name, layers if isinstance(layers, nn.Module) else nn.Sequential(*layers))
        self.join = join

    def forward(self, x):
        return self.join(x, next(self.children())(x))


def unet(norm, inputs=3, outputs=3, depth=7, width=2):
    sizes = [width * min(2**level, 8) for level in range(depth)]
    shape, inner = {"kernel_size": 4, "stride": 2, "padding": 1, "bias": norm == "instance"}, None
    for wide, narrow in zip(sizes[:0:-1], sizes[-2::-1], strict=True):
        layers = [nn.LeakyReLU(0.2), nn.Conv2d(narrow, wide, **shape)]
        layers += [NORMS[norm](wide), inner] if inner else []
        up = nn.ConvTranspose2d(wide * (2 if inner else 1), narrow, **shape)
        inner = Named(
            [*layers, nn.ReLU(), up, NORMS[norm](narrow)], join=lambda *both: torch.cat(both, 1)
        )
    last = nn.ConvTranspose2d(2 * width, outputs, 4, 2, 1)
    return Named(Named([nn.Conv2d(inputs, width, **shape), inner, nn.ReLU(), last, nn.Tanh()]))


def resnet(norm, inputs=3, outputs=3, blocks=6, width=2, dropout=False):
    def unit(kind, source, target, *shape, mirror=0):
        layers = [
            kind(source, target, *shape, bias=norm == "instance"),
            NORMS[norm](target),
            nn.ReLU(),
        ]
        return [nn.ReflectionPad2d(mirror), *layers] if mirror else layers

    layers = unit(nn.Conv2d, inputs, width, 7, mirror=3)
    for size in (width, 2 * width):
        layers += unit(nn.Conv2d, size, 2 * size, 3, 2, 1)
    for _ in range(blocks):
        first, second = (unit(nn.Conv2d, 4 * width, 4 * width, 3, mirror=1) for _ in range(2))
        layers.append(
            Named([*first, *[nn.Identity()] * dropout, *second[:-1]], "conv_block", torch.add)
        )
    for size in (2 * width, width):
        layers += unit(nn.ConvTranspose2d, 2 * size, size, 3, 2, 1, 1)
    return Named([*layers, nn.ReflectionPad2d(3), nn.Conv2d(width, outputs, 7), nn.Tanh()])
