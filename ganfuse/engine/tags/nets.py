"""The tagger's generator, which draws word vectors for a photo, and its discriminator."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.tags.card import Card
from ganfuse.engine.tags.settings import NOISE_SIZE
from ganfuse.kernels.maxout import Fork, Maxout, MaxoutSpec


class Generator(Fork):
    """(noise, standardised features) → a word vector. It keeps the vocabulary's vectors.

    The paper's net adds a function of the noise to a function of the photo, so every photo gets
    the same cloud of samples around its own centre. A joint hidden layer lifts that limit.
    """

    # Of unit length.
    words: Tensor
    # Of the training photos' features.
    mean: Tensor
    spread: Tensor

    def __init__(self, card: Card, dropout: float = 0.0, feature_dropout: float = 0.0) -> None:
        if card.nets == "paper":
            branches = [_relu(NOISE_SIZE, 500, dropout), _relu(card.features, 2000, dropout)]
            trunk = [MaxoutSpec(2500, card.word_size)]
        else:
            wide, narrow = card.width, card.width // 4
            branches = [_relu(NOISE_SIZE, narrow), _relu(card.features, wide, dropout)]
            trunk = [_relu(narrow + wide, wide), MaxoutSpec(wide, card.word_size)]
        super().__init__(branches, trunk, (0.0, feature_dropout))
        self.register_buffer("words", torch.zeros(len(card.words), card.word_size))
        self.register_buffer("mean", torch.zeros(card.features))
        self.register_buffer("spread", torch.ones(card.features))

    def standardise(self, features: Tensor) -> Tensor:
        """An extractor's features as the nets take them."""
        return (features - self.mean) / self.spread

    def similarity(self, noise: Tensor, features: Tensor) -> Tensor:
        """N×draws×words cosines, for every pairing of N photos with draws×NOISE_SIZE noise.

        The first joint layer is a sum over its branches, so each is computed once, not once a pair.
        """
        drawn, seen = self.branches[0](noise), self.branches[1](self.standardise(features))
        joint, *rest = self.trunk
        assert isinstance(joint, Maxout)
        of_noise, of_photo = joint.weight.split([drawn.shape[1], seen.shape[1]], 1)
        x = F.linear(drawn, of_noise, joint.bias) + F.linear(seen, of_photo)[:, None]
        for layer in rest:
            x = layer(x.relu())
        return F.normalize(x, dim=2) @ self.words.T


def discriminator(card: Card, dropout: float, feature_dropout: float) -> nn.Module:
    """(word vector, standardised features) → a logit."""
    half = card.width // 2
    word, photo, joint = (500, 1200, 1000) if card.nets == "paper" else (half, half, half // 2)
    return Fork(
        [_relu(card.word_size, word, dropout), _relu(card.features, photo, dropout)],
        [MaxoutSpec(word + photo, joint, pieces=3, dropout=dropout), MaxoutSpec(joint, 1)],
        (0.0, feature_dropout),
    )


def _relu(inputs: int, units: int, dropout: float = 0.0) -> MaxoutSpec:
    return MaxoutSpec(inputs, units, activation="relu", dropout=dropout)
