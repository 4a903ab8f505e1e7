"""Estimate the rate on several GPUs from the gradients' bytes and one GPU's measured steps.

    python -m bench.scaling [--bandwidth GB/s]

A one-rank group takes the same path as many ranks do, with buffers and buckets, but moves nothing.
A ring all-reduce moves 2 (n - 1) / n of the bytes over each link. The estimate is a range: from
none of that time hidden behind backward, to all of G's hidden behind up to a third of the step.
"""

import argparse

import torch.distributed as dist

from bench.cases import CASES, Setup
from bench.whole_run import seconds_a_step
from ganfuse.engine.devices import pick_device


def measure(case: str, device: str) -> tuple[float, dict[str, int]]:
    """Seconds for a step, and each net's bytes of gradients."""
    stepper = Setup(CASES[case], device, steps=80_000).engine()
    seconds = seconds_a_step(stepper, 1.0)
    sizes = {name: net.state.master.nbytes for name, net in stepper.optimizers.items()}
    stepper.close()
    return seconds, sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=["batch1", "batch16"], choices=CASES)
    parser.add_argument("--bandwidth", type=float, default=350, help="assumed, of one link in GB/s")
    args = parser.parse_args()
    device = pick_device()
    alone = {case: measure(case, str(device))[0] for case in args.cases}
    gpu = {"device_id": device} if device.type == "cuda" else {}
    backend = "nccl" if gpu else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1, **gpu)
    for case in args.cases:
        step, sizes = measure(case, str(device))
        print(
            f"{case}: measured {1000 * alone[case]:.3f} ms alone and {1000 * step:.3f} ms as one "
            f"{backend} rank; {sum(sizes.values()) / 1e6:.0f} MB of gradients"
        )
        for gpus in (2, 4, 8):
            each_byte = 2 * (gpus - 1) / gpus / (args.bandwidth * 1e9)
            slowest = step + each_byte * sum(sizes.values())
            fastest = slowest - min(each_byte * sizes["generator"], step / 3)
            low, high = (gpus * alone[case] / seconds for seconds in (slowest, fastest))
            print(f"  {gpus} GPUs, that batch on each: estimated {low:.1f} to {high:.1f} times one")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
