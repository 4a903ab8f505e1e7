import platform
import subprocess
import sys

import pytest

PROBE = """
import resource
from ganfuse.kernels.heap import keep_freed_memory

def faults():
    bytearray(2**26)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(2**26)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

for keep in (True, False):
    keep_freed_memory(keep)
    print(faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is adjusted")
def test_freed_memory_is_kept_until_switched_off():
    kept, returned = map(int, subprocess.check_output([sys.executable, "-c", PROBE]).split())
    # 64 MiB is at least 32 faults, even with huge pages.
    assert kept < 32 <= returned
