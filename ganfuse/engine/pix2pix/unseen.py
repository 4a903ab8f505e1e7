"""Keeping the pairs that trained or chose a model out of its scores.

The card knows them by digests, so it names no file, and a renamed copy is still recognised:

chosen_on   the pixels of each pair that picked this model from among the run's checkpoints
trained_on  the name and pixels of a few training pairs, enough to recognise their folder
held_out    the names of the pairs that were held out of that folder
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ganfuse.engine.data.examples import Example, Examples, open_examples
from ganfuse.engine.data.pairs import mark
from ganfuse.engine.data.threads import in_threads
from ganfuse.errors import GanfuseError

PROBES = 4


def digest(example: Example) -> str:
    """Identifies a pair by its pixels."""
    return hashlib.sha256(example.input.tobytes() + example.target.tobytes()).hexdigest()[:16]


def training_marks(train: Examples, held_out: Sequence[str]) -> dict[str, Any]:
    """The card's entries by which `eval` recognises the training folder."""
    probes = in_threads(train.__getitem__, spread(len(train), PROBES))
    return {
        "trained_on": [[_stem(example.name), digest(example)] for example in probes],
        "held_out": [mark(name) for name in held_out],
    }


def spread(length: int, most: int) -> list[int]:
    """At most `most` indices, evenly spaced."""
    count = min(length, most)
    return [place * length // count for place in range(count)]


@dataclass
class Unseen:
    """The pairs to judge a model on. Iterating decodes them and drops those that chose it."""

    examples: Examples
    split: str
    chosen_on: frozenset[str]
    trained_on: bool
    left_out: int = field(default=0, init=False)

    def __iter__(self) -> Iterator[Example]:
        self.left_out = 0
        places = range(len(self.examples))
        for example in in_threads(self.examples.__getitem__, places, cost=_bytes):
            if self.chosen_on and digest(example) in self.chosen_on:
                self.left_out += 1
            else:
                yield example
        if self.left_out == len(self.examples):
            raise GanfuseError(
                "All of these pairs chose this model during training, so a score on them would "
                "flatter it. Give other pairs, or score the run's last.safetensors."
            )

    def shuffled(self, chance: np.random.Generator) -> "Unseen":
        """The same pairs in a random order."""
        pairs = [self.examples.pairs[index] for index in chance.permutation(len(self.examples))]
        return replace(self, examples=replace(self.examples, pairs=pairs))


def find_unseen(
    card: dict[str, Any], data: Any, split: str | None = None, **pairing: Any
) -> Unseen:
    """DATA's test/, or else its val/, or else what was held out of it, or else all of it."""
    splits, carved = open_examples(card, data, **pairing)
    if carved:
        # This tenth follows from the folder as it is today. The card has the one that was held out.
        whole = sorted([*splits["train"].pairs, *splits.pop("val").pairs], key=lambda p: p.name)
        splits["train"] = replace(splits["train"], pairs=whole)
    if not splits:
        raise GanfuseError("The data holds no pairs.")
    if "val" not in splits and "train" in splits and _trained_on(card, splits["train"]):
        names, train = set(card.get("held_out", ())), splits["train"]
        held = {pair.name for pair in train.pairs if mark(pair.name) in names}
        if held:
            splits["val"] = replace(train, pairs=[p for p in train.pairs if p.name in held])
            splits["train"] = replace(train, pairs=[p for p in train.pairs if p.name not in held])
    name = split or next(name for name in ("test", "val", "train") if name in splits)
    if name not in splits:
        raise GanfuseError(f"--split {name}: the data has only {' and '.join(splits)}.")
    label = "all" if list(splits) == ["train"] else name
    chosen_on = frozenset(card.get("chosen_on", ()))
    return Unseen(splits[name], label, chosen_on, _trained_on(card, splits[name]))


def _trained_on(card: dict[str, Any], examples: Examples) -> bool:
    probes = card.get("trained_on", ())
    stems, digests = {stem for stem, _ in probes}, {pixels for _, pixels in probes}
    # Subfolders often repeat a name, as the frames of clips do, so each bearer is looked at.
    places = (place for place, name in enumerate(examples.names) if _stem(name) in stems)
    return any(digest(examples[place]) in digests for place in places)


def _bytes(example: Example) -> int:
    return example.input.nbytes + example.target.nbytes


def _stem(name: str) -> str:
    return mark(name.rpartition("/")[2])
