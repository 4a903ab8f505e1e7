"""A tagger's nets, objective and data, ready for the training loop."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ganfuse.engine.data.pairs import mark
from ganfuse.engine.data.threads import in_threads
from ganfuse.engine.tags import nets
from ganfuse.engine.tags.card import MOST_FEATURES, Card
from ganfuse.engine.tags.dataset import numbered, read_dataset
from ganfuse.engine.tags.features import Features, digest, is_features
from ganfuse.engine.tags.objective import TagGame
from ganfuse.engine.tags.settings import TagsSettings
from ganfuse.engine.tags.source import TagSource
from ganfuse.engine.tags.validation import Validator
from ganfuse.engine.tags.vocabulary import Vocabulary, choose_vocabulary
from ganfuse.engine.tags.words import skip_gram, whitened
from ganfuse.engine.task import Task
from ganfuse.errors import GanfuseError

log = logging.getLogger("ganfuse")
MOST_VALIDATED = 1000
# What `--init MODEL` settles, because its weights depend on it.
_INHERITED = ("words", "extractor", "features", "word_size", "nets", "width")


def build_generator(card: dict[str, Any]) -> nets.Generator:
    """An empty generator, for loading."""
    return nets.Generator(Card.from_json(card))


def build_task(
    data: Any,
    settings: TagsSettings,
    device: torch.device,
    loader: str = "auto",
    init_card: dict[str, Any] | None = None,
) -> Task:
    """Read the tags, extract the features that the cache lacks, and learn the word vectors."""
    if loader not in ("auto", "resident"):
        raise GanfuseError(f"A tagger's features stay on the device. Drop --loader {loader}.")
    dataset = read_dataset(data, settings.hold_out)
    vocabulary = choose_vocabulary(dataset.train, settings)
    earlier = Card.from_json(init_card) if init_card else None
    if earlier:
        vocabulary = _inherit(earlier, vocabulary)
    for note in dataset.notes + vocabulary.notes:
        log.warning("%s", note)

    train = [e for e in dataset.train if any(tag in vocabulary.counts for tag in e.tags)]
    shown = dataset.val or train
    shown = shown[:: -(-len(shown) // MOST_VALIDATED)]
    photos = [example.photo for example in train + shown]
    digests = list(in_threads(digest, photos))
    name = None if is_features(photos[0]) else earlier.extractor if earlier else settings.extractor
    extracted = Features(name, device)
    features = extracted.cached(photos, digests)
    card = _card(settings, vocabulary, name, features.shape[1], earlier)

    tags = numbered(train, card.words)
    learned = torch.from_numpy(features[: len(train)])
    generator = nets.Generator(card, settings.dropout, settings.feature_dropout)
    if not earlier:
        _settle(generator, learned, _word_vectors(vocabulary, tags, settings))
    game = TagGame(settings.adversarial_weight, settings.word_weight, settings.word_noise)
    critic = nets.discriminator(card, settings.dropout, settings.feature_dropout)
    discriminator = critic.to(device) if settings.adversarial_weight else None
    content = json.dumps([card.words, tags]).encode() + b"".join(digests[: len(train)])
    vectors = b"" if vocabulary.vectors is None else vocabulary.vectors.tobytes()
    held_out = [example.name for example in dataset.val] if dataset.held_out else []
    return Task(
        card=card.to_json() | {"held_out": [mark(name) for name in held_out]},
        generator=generator.to(device),
        discriminator=discriminator,
        source=TagSource(learned.to(device), tags),
        objective=partial(game.objective, generator, discriminator),
        loss_names=game.loss_names,
        validate=Validator(card, shown, features[len(train) :], unseen=bool(dataset.val)),
        fingerprint=hashlib.sha256(content + vectors).hexdigest(),
        held_out=held_out,
        attachments=partial(dict, extracted.weights()),
        steps_per_graph=25,
    )


def _card(
    settings: TagsSettings,
    vocabulary: Vocabulary,
    extractor: str | None,
    features: int,
    earlier: Card | None,
) -> Card:
    if not 1 <= features <= MOST_FEATURES:
        raise GanfuseError(f"A photo has 1 to {MOST_FEATURES:,} features, not {features}.")
    if earlier and features != earlier.features:
        raise GanfuseError(f"--init takes {earlier.features} features a photo, not {features}.")
    names = {field.name for field in dataclasses.fields(Card)}
    values = {name: value for name, value in vars(settings).items() if name in names}
    values |= {"words": list(vocabulary.counts), "counts": list(vocabulary.counts.values())}
    values |= {"extractor": extractor, "features": features}
    if earlier:
        values |= {name: getattr(earlier, name) for name in _INHERITED}
        values["max_words"] = max(settings.max_words, earlier.max_words)
    elif vocabulary.vectors is not None:
        values["word_size"] = vocabulary.vectors.shape[1]
    return Card(**values)


def _inherit(earlier: Card, found: Vocabulary) -> Vocabulary:
    """The earlier model's words, counted in the new data."""
    new = found.counts.keys() - set(earlier.words)
    if len(new) > len(found.counts) / 2:
        raise GanfuseError(
            f"--init keeps its own vocabulary, which lacks {len(new)} of these "
            f"{len(found.counts)} tags. Train without it."
        )
    notes = [f"--init has no vector for {len(new)} tags, which are left out"] if new else []
    # A word that the new data lacks keeps its old count, or the vote would take it for a rare one.
    counts = dict(zip(earlier.words, earlier.counts, strict=True))
    return Vocabulary(
        {w: found.counts.get(w, n) for w, n in counts.items()}, None, found.notes + notes
    )


def _word_vectors(
    vocabulary: Vocabulary, tags: Sequence[Sequence[int]], settings: TagsSettings
) -> torch.Tensor:
    if vocabulary.vectors is None:
        vectors = skip_gram(tags, len(vocabulary.counts), settings.word_size, settings.seed)
    else:
        vectors = torch.from_numpy(np.asarray(vocabulary.vectors))
    return F.normalize(whitened(vectors) if settings.whiten else vectors)


def _settle(generator: nets.Generator, features: torch.Tensor, words: torch.Tensor) -> None:
    generator.words.copy_(words)
    spread, mean = torch.std_mean(features, 0, correction=0)
    # A unit that hardly ever fires in training must not swamp the others when it does.
    floor = spread.square().mean().sqrt().item() / 4 or 1.0
    generator.mean.copy_(mean)
    generator.spread.copy_(spread.clamp(min=floor))
