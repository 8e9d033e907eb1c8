"""What a fresh process keeps in memory."""

import os

import pytest

from processes import in_new_process

LIBRARY_PAGES = """
def print_resident_kib():
    total = 0
    for words in map(str.split, open("/proc/self/smaps")):
        if not words[0].endswith(":"):
            counts = "libadjoin" in words[-1] and "w" not in words[1]
        elif words[0] == "Rss:" and counts:
            total += int(words[1])
    print(total)

aj.exp(aj.asarray(np.ones(5, np.float32)))
print_resident_kib()
large = aj.exp(aj.asarray(np.zeros(1 << 22, np.float32)))
print_resident_kib()
assert (np.asarray(large) == 1).all()
assert float(aj.sum(large)) == 1 << 22
"""


@pytest.mark.skipif(not os.access("/proc/self/pagemap", os.R_OK), reason="no map of pages")
def test_the_compiler_makes_room_for_large_arrays_and_still_works(tmp_path):
    printed = in_new_process(LIBRARY_PAGES, ADJOIN_CACHE_DIR=tmp_path)
    compiling, running = map(int, printed.split())
    assert running < compiling / 2
