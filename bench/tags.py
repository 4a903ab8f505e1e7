"""Taggers that differ in one setting, scored on photos held out of the training table.

    python -m bench.tags DATA [VARIANT...]

The test table is never scored. Features come from the cache after the first run.
"""

import sys
import tempfile

import ganfuse

VARIANTS = {
    "default": {},
    "no-discriminator": {"adversarial_weight": 0},
    "no-word-term": {"word_weight": 0},
    "no-word-noise": {"word_noise": 0},
    "no-whitening": {"whiten": False},
    "paper-on-dinov2": {"recipe": "paper", "extractor": "dinov2-small", "steps": 1200},
    "paper": {"recipe": "paper"},
}


def main(data: str, *names: str) -> None:
    print(f"{'variant':18}{'F1':>6}{'neighbours':>12}{'seconds':>9}")
    for name in names or VARIANTS:
        with tempfile.TemporaryDirectory() as run:
            trained = ganfuse.train("tags", data, run, hold_out=450, **VARIANTS[name])
            result = ganfuse.evaluate(run, data, split="val")
        baseline, seconds = result["nearest_neighbours"]["f1"], trained.training_seconds
        print(f"{name:18}{result['f1']:6.1f}{baseline:12.1f}{seconds:9.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
