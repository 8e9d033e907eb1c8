"""The devices of this machine."""

import pytest

import adjoin as aj
from processes import in_new_process


def first_of(kind):
    """Skips the test if there is none."""
    found = next((present for present in aj.devices() if present.kind == kind), None)
    if found is None:
        pytest.skip(f"this machine has no {kind} device")
    return found


def words_without_cuda(script, **variables):
    """What a script prints in a new process that sees no CUDA device."""
    return in_new_process(script, CUDA_VISIBLE_DEVICES="", **variables).split()
