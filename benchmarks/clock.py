"""Timing calls in this process. `timeit` would switch off garbage collection, which users have on."""

import time


def seconds(call, *arguments, **keywords):
    started = time.perf_counter()
    call(*arguments, **keywords)
    return time.perf_counter() - started


def least_seconds(call, number=1):
    """For one call, in the best of three turns of so many."""
    return min(sum(seconds(call) for _ in range(number)) for _ in range(3)) / number
