import platform
import subprocess
import sys

import pytest

from mmdet_matrixnets.compat import allocator

# A process of its own has a fresh heap, and no detector from another test.
PROGRAM = """
import runpy, sys
allocator = runpy.run_path(sys.argv[1])
class Owner: pass

def kept_mib():
    blocks = [b"x" * (8 << 20) for _ in range(25)]
    del blocks
    return int(open("/proc/self/statm").read().split()[1]) >> 8

owners = [Owner(), Owner()]
list(map(allocator["reuse_freed_memory"], owners))
while owners:
    print(kept_mib())
    del owners[0]
print(kept_mib())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_until_the_last_owner_is_gone():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, allocator.__file__])
    assert [int(size) > 150 for size in output.split()] == [True, True, False]
