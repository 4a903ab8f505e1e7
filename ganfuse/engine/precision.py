"""The dtype in which a device computes."""

import torch

from ganfuse.engine.settings import Precision

_DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp64": torch.float64,
}


def working_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is the fastest type that the hardware has instructions for."""
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
