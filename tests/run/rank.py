"""One rank of a test's job: train, then leave this rank's own state beside the run."""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist
from safetensors.torch import save_file

from ganfuse.console import show_messages
from ganfuse.engine.step import Stepper
from tests.run.helpers import train


def main(data, run, options):
    plain_close, plain_run = Stepper.close, Stepper.run

    def close(self):
        state = {name: x.detach().contiguous().cpu() for name, x in self.state().items()}
        save_file(state, run.with_name(f"rank{dist.get_rank()}.safetensors"))
        print("backend", dist.get_backend(), flush=True)
        plain_close(self)

    def step(self, first, count):
        if first >= int(os.environ.get("DIE_AT", 10**9)):
            os.kill(os.getpid(), signal.SIGKILL)
        return plain_run(self, first, count)

    Stepper.close, Stepper.run = close, step
    show_messages()
    train(data, run, **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]))
