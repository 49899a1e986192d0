"""Counts work, which unlike time does not depend on the machine."""

import sys
import tracemalloc


def measured(function, *arguments):
    """Return the result, the number of calls that it took, and the bytes that they allocated."""
    calls = allocated = held = 0

    def count(*_):
        nonlocal calls, allocated, held
        now, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        calls, allocated, held = calls + 1, allocated + peak - held, now

    tracemalloc.start()
    sys.setprofile(count)
    try:
        return function(*arguments), calls, allocated
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
