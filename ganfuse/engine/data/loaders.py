"""Choosing a loader. All three give the same batches."""

import importlib.util
import logging
from collections.abc import Sequence

import torch

from ganfuse.engine.data import batches, scratch
from ganfuse.engine.data.examples import Examples
from ganfuse.engine.data.geometry import Geometry
from ganfuse.engine.data.resident import ResidentSource
from ganfuse.engine.data.streamed import StreamedSource
from ganfuse.engine.images import Picture
from ganfuse.engine.task import Source
from ganfuse.errors import GanfuseError

# Past this many pairs, decoding them all at each start costs more than streaming does.
MAX_RESIDENT_PAIRS = 50_000
# A step on the CPU takes far longer than decoding, so holding more would gain nothing.
MAX_RESIDENT_ON_CPU = 2**30
GPU_SHARE = 0.4
log = logging.getLogger("ganfuse")


def open_source(
    examples: Examples,
    geometry: Geometry,
    device: torch.device,
    loader: str,
    plain: Sequence[bool],
    decoded: dict[int, list[Picture]],
) -> Source:
    """`plain` marks the layers that DALI can read. `decoded` is emptied."""
    size = batches.stored_bytes(examples, geometry)
    on_gpu = device.type == "cuda"
    room = GPU_SHARE * torch.cuda.mem_get_info(device)[0] if on_gpu else MAX_RESIDENT_ON_CPU
    fits = size <= room and len(examples) <= MAX_RESIDENT_PAIRS
    if loader == "resident" or (loader == "auto" and fits):
        log.info("Loader: resident, %s MB on the device", f"{size / 1e6:,.0f}")
        return ResidentSource(examples, geometry, device, decoded)
    decoded.clear()
    if loader == "dali" or (loader == "auto" and on_gpu and not scratch.pays(geometry)):
        if not any(plain):
            level = logging.WARNING if loader == "dali" else logging.INFO
            log.log(level, "DALI takes only plain 8-bit PNG, JPEG, WebP and BMP pictures.")
        elif importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
            from ganfuse.engine.data.dali import DaliSource

            log.info("Loader: dali, decoding on the %s", "GPU" if on_gpu else "CPU")
            return DaliSource(examples, geometry, device, plain)
        elif loader == "dali":
            raise GanfuseError(
                "--loader dali needs NVIDIA DALI. Install nvidia-dali-cuda130, or "
                "nvidia-dali-cuda120 for CUDA 12, or use --loader torch."
            )
        else:
            log.info("DALI is not installed. With it, the GPU would decode this data.")
    log.info("Loader: torch, decoding in threads")
    return StreamedSource(examples, geometry, device, plain)
