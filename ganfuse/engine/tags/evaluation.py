"""A tagger under Corel5k's protocol, beside the most frequent tags and nearest neighbours."""

import os
from typing import Any

from ganfuse.engine.deployable import Model
from ganfuse.engine.tags.dataset import Example, count_tags, from_arrays, numbered, read_dataset
from ganfuse.engine.tags.scores import TAGS_A_PHOTO, neighbours, score
from ganfuse.engine.tags.tagging import Tagging
from ganfuse.errors import GanfuseError


def evaluate(
    model: Model, data: Any, split: str | None = None, train: Any = None, device: str = "auto"
) -> dict[str, Any]:
    """DATA is a folder, or (photos, tags) with `train` in the same form for the baselines."""
    tagging = Tagging(model, device)
    card = tagging.card
    if isinstance(data, str | os.PathLike):
        dataset = read_dataset(data, card.hold_out, set(model.card.get("held_out", ())))
        splits = {"test": dataset.test, "val": dataset.val, "train": dataset.train}
        split = split or ("test" if dataset.test else "val")
        examples, known, notes = splits.get(split, []), dataset.train, dataset.notes
        # The protocol's words do not depend on which photos a run held out.
        listed = known + (dataset.val if dataset.held_out and split == "test" else [])
    else:
        split, examples, notes = "arrays", from_arrays(data), []
        listed = known = [] if train is None else from_arrays(train)
    if not examples:
        raise GanfuseError(
            f"There are no tagged {split} photos. List some in test.tsv, or choose --split test, "
            "val or train."
        )
    vocabulary = list(count_tags(listed))[: card.max_words] or card.words
    words = count_tags(examples).keys() & set(vocabulary)
    if words.isdisjoint(card.words):
        raise GanfuseError("None of these photos' tags is in the model's vocabulary.")

    true = [example.tags for example in examples]
    features = tagging.features.cached([example.photo for example in examples])
    given = tagging.of_features(features, TAGS_A_PHOTO)
    result = {"split": split, "photos": len(examples), "words": len(words)}
    result |= score(given, true, words)
    if split == "train":
        notes.append("These are training photos, so the scores say nothing about new ones.")
    elif known:
        common = list(count_tags(known))[: card.max_words]
        others = tagging.features.cached([example.photo for example in known])
        places = neighbours(features, others, numbered(known, common), len(common))
        result["most_frequent"] = score([common[:TAGS_A_PHOTO]] * len(true), true, words)
        result["nearest_neighbours"] = score(
            ([common[at] for at in r] for r in places), true, words
        )
    else:
        notes.append("The baselines need training photos: train.tsv, or train=(photos, tags).")
    images = sorted(map(_row, examples, given), key=lambda row: row["found"])
    return result | {"notes": notes, "images": images}


def _row(example: Example, given: list[str]) -> dict[str, Any]:
    found = len(set(given).intersection(example.tags)) / len(example.tags)
    return {"name": example.name, "found": found, "true": list(example.tags), "generated": given}
