import os
import platform

import pytest
from support import run_python

from mmseg_advstyle.core import allocator

# Prints the page faults of a second pass over 200 MB of blocks.
SCRIPT = """
import resource, runpy, sys
runpy.run_path(sys.argv[1])["retain_freed_memory"]()
for _ in range(2):
    start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"x" * 2**20 for _ in range(200)]
    del blocks
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_reused_unless_the_user_configures_the_allocator():
    def count_page_faults(**variables):
        environment = dict(PATH=os.environ["PATH"], **variables)
        return int(run_python("-c", SCRIPT, allocator.__file__, env=environment, check=True).stdout)

    assert 20 * count_page_faults() < count_page_faults(MALLOC_TRIM_THRESHOLD_="131072")
