"""What `train tags` would find in DATA, and a picture of it."""

from pathlib import Path
from typing import Any

from ganfuse.engine.check import Findings
from ganfuse.engine.data.pairs import refuse, some
from ganfuse.engine.data.threads import in_threads
from ganfuse.engine.images import write_image
from ganfuse.engine.report.sheet import sheet
from ganfuse.engine.tags.dataset import Example, read_dataset
from ganfuse.engine.tags.features import digest, is_features, pixels, previews
from ganfuse.engine.tags.settings import TagsSettings
from ganfuse.engine.tags.vocabulary import choose_vocabulary
from ganfuse.errors import GanfuseError

_RARE = 5


def check(data: Any, settings: TagsSettings, out: Path) -> Findings:
    """Decode every photo, count the tags, and write a few photos beside theirs."""
    dataset = read_dataset(data, settings.hold_out)
    vocabulary = choose_vocabulary(dataset.train, settings)
    train, unseen = dataset.train, dataset.val + dataset.test
    if is_features(train[0].photo):
        raise GanfuseError("check looks at photos, and these are features.")
    results = list(in_threads(_inspect, train + unseen))
    refuse([result for result in results if isinstance(result, str)])

    counts, warnings = vocabulary.counts, dataset.notes + vocabulary.notes
    known = set(results[: len(train)])
    keys = zip(unseen, results[len(train) :], strict=True)
    if copies := [example.name for example, key in keys if key in known]:
        warnings.append(f"copies of training photos will flatter the scores: {some(copies)}")
    if rare := [word for word, count in counts.items() if count < _RARE]:
        warnings.append(f"{len(rare)} tags have under {_RARE} photos to learn from: {some(rare)}")
    pictures = previews([example.photo for example in train])
    captions = [", ".join(train[at].tags) for at in pictures]
    write_image(out, sheet([[picture] for picture in pictures.values()], captions=captions))
    common = ", ".join(f"{word} ({counts[word]:,})" for word in list(counts)[:8])
    lines = [
        f"Found {dataset.layout}: {len(train):,} photos to train on, {len(dataset.val):,} "
        f"{'held out' if dataset.held_out else 'to validate'}, {len(dataset.test):,} to test",
        f"{len(counts):,} tags, {sum(counts.values()) / len(train):.1f} to a photo",
        f"Most frequent: {common}",
    ]
    return Findings(lines + [f"Warning: {line}" for line in warnings], out)


def _inspect(example: Example) -> bytes | str:
    """A sound photo's digest, or what is wrong with it."""
    try:
        pixels(example.photo)
        return digest(example.photo)
    except GanfuseError as error:
        return str(error)
