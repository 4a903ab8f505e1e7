"""The hash from which all randomness derives.

It uses only int64 multiplication, addition and remainder, so one definition gives the same bits
for Python ints, numpy, torch, Triton, ONNX Runtime and TensorRT. This file does not import torch.
"""

from typing import Any

PRIME = 2147483647


def fold(key: Any, value: Any) -> Any:
    """Derive a key in [0, PRIME) from a key in [0, 2**32) and a value in [0, 2**32).

    Arrays must be int64. The fifth power permutes the integers modulo 2**31 - 1, so under one key
    no two values below PRIME collide. The constants are literals because Triton compiles this too.
    """
    base = (key * 742938285 + value * 950706376 + 1013904223) % 2147483647
    square = base * base % 2147483647
    return square * square % 2147483647 * base % 2147483647
