"""Keep freed host memory in the process while a CPU trains.

glibc hands large blocks back to the system at once, and faulting them in again takes a quarter of a
step. Each step asks for the same sizes, so keeping them costs little beyond the step's own peak.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEP = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
# Where glibc's self-adjusting limits end up in a process that frees large blocks.
_USUAL = {_MMAP_MAX: 2**16, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}


def keep_freed_memory(keep: bool) -> None:
    """Switch it on, or off again, for the whole process. Other C libraries are left alone."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for option, value in (_KEEP if keep else _USUAL).items():
        libc.mallopt(option, value)
    if not keep:
        libc.malloc_trim(0)
