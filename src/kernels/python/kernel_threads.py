"""Numerical libraries start a thread for each processor of the host, and a container's limit stalls them all."""

from __future__ import annotations

import math
import os
import sys
from contextlib import suppress

VARIABLE = "OMP_NUM_THREADS"
# Under cgroup v2, and under v1. In the other tiers a guest sees only the processors that it may use.
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def read_words(name: str) -> list[str]:
    with open(f"/sys/fs/cgroup/{name}") as file:
        return file.read().split()


def usable_processors() -> int:
    visible = len(os.sched_getaffinity(0))
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in read_words(name))
            if quota > 0:
                return min(visible, math.ceil(quota / period))
    return visible


class Threads:
    """OpenBLAS follows OpenMP's variable too. One that the user has set stands."""

    def __init__(self) -> None:
        self._chosen: str | None = None

    def fit(self) -> None:
        count = str(usable_processors())
        if os.environ.get(VARIABLE) != self._chosen or count == self._chosen:
            return
        os.environ[VARIABLE] = self._chosen = count
        if "numpy" in sys.modules:
            with suppress(ImportError):
                from threadpoolctl import threadpool_limits

                threadpool_limits(int(count))
