"""A generator wrapped in its card: images of any size in and out, in the data's own units."""

from typing import Any

import torch
from torch import Tensor, nn

from ganfuse.engine.data import transforms
from ganfuse.engine.data.sides import Side, sides


class Coder(nn.Module):
    """Takes one side between the data's units and the net's -1..1, pixel by pixel."""

    scale: Tensor
    low: Tensor
    palette: Tensor
    codes: Tensor

    def __init__(self, side: Side) -> None:
        super().__init__()
        self.side = side
        self.labels = side.kind == "labels"
        self._keep("scale", side.affine()[0][:, None, None])
        self._keep("low", [[[low]] for low in side.low])
        if self.labels:
            self._keep("palette", side.palette)
            self._keep("codes", side.codes())

    def encode(self, image: Tensor) -> Tensor:
        """Values past the range are clipped, and labels take their nearest class."""
        if self.labels:
            return self.codes[_nearest(image, self.palette)].permute(0, 3, 1, 2)
        return ((image - self.low) * self.scale - 1).clamp(-1, 1)

    def decode(self, output: Tensor) -> Tensor:
        """Labels are snapped to the palette. Other values are not rounded."""
        if self.labels:
            classes = output.argmax(1) if self.side.one_hot else _nearest(output, self.codes)
            return self.palette[classes].permute(0, 3, 1, 2)
        return (output.clamp(-1, 1) + 1) / self.scale + self.low

    def _keep(self, name: str, values: Any) -> None:
        self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)


class Translator(nn.Module):
    """float32 N×C×H×W in and out. `forward` is `encode`, the generator, then `decode`.

    `resize=False` runs the net at each image's own scale, whatever the model was trained at.
    """

    def __init__(self, card: dict[str, Any], generator: nn.Module, resize: bool = True) -> None:
        super().__init__()
        self.generator = generator
        self.input, self.target = sides(card)
        self.task = card["task"]
        self.size = tuple(card["resize"]) if resize and card["resize"] else None
        self.encoders = nn.ModuleList(Coder(part) for part in self.input.pieces)
        self.decoder = Coder(self.target)
        weight = next(generator.parameters(), None)
        if weight is not None:
            self.encoders.to(weight.device)
            self.decoder.to(weight.device)

    def forward(self, image: Tensor, keys: Tensor | None = None) -> Tensor:
        """`keys`, one int64 for each image, turns the generator's dropout on."""
        return self.decode(self.generator(self.encode(image), keys), image)

    def encode(self, image: Tensor) -> Tensor:
        """What the net takes: the image at the model's scale, in -1..1."""
        layers = []
        counts = [part.channels for part in self.input.parts]
        parts = image.split(counts, dim=1) if counts else (image,)
        for coder, part in zip(self._coders, parts, strict=True):
            if self.size is None:
                layers.append(coder.encode(part))
            elif coder.labels:
                layers.append(coder.encode(transforms.resize_nearest(part, *self.size)))
            else:
                # Clipping comes first, or one hot pixel would spread over its neighbours.
                layers.append(transforms.resize(coder.encode(part), *self.size).clamp(-1, 1))
        x = layers[0] if len(layers) == 1 else torch.cat(layers, 1)
        if self.task == "colorize":
            return transforms.to_lab(x)[0]
        return x.masked_fill(transforms.hole(x), 0) if self.task == "inpaint" else x

    def decode(self, output: Tensor, image: Tensor) -> Tensor:
        """The finished picture for the net's `output`, at the size of the input `image`.

        Colourisation keeps the input's own lightness, and inpainting all but the hole.
        """
        output = output.float()
        height, width = image.shape[2:]
        if self.decoder.labels:
            labels = self.decoder.decode(output)
            return transforms.resize_nearest(labels, height, width) if self.size else labels
        if self.size:
            output = transforms.resize(output, height, width)
        if self.task == "colorize":
            lightness, _ = transforms.to_lab(self._coders[0].encode(image))
            output = transforms.from_lab(lightness, output)
        result = self.decoder.decode(output)
        return (
            torch.where(transforms.hole(image), result, image) if self.task == "inpaint" else result
        )

    @property
    def _coders(self) -> list[Coder]:
        return [coder for coder in self.encoders if isinstance(coder, Coder)]


def _nearest(image: Tensor, entries: Tensor) -> Tensor:
    """N×H×W indices of the nearest of K×C entries."""
    if entries.shape[1] == 1:
        return (image - entries[:, :, None]).abs().argmin(1)
    # Channel by channel, since a matrix product in TF32 would confuse colours that differ by one.
    gaps = [(image[:, c : c + 1] - entries[:, c, None, None]) ** 2 for c in range(entries.shape[1])]
    return sum(gaps[1:], gaps[0]).argmin(1)
