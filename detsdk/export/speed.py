"""Times an export beside its source, since a lossy precision is only worth having where it is faster."""

import time
from collections.abc import Callable, Sequence

import numpy as np


def median_milliseconds(
    subjects: Sequence[Callable[[], object]], rounds: int, warm_up: int = 0
) -> list[float]:
    """They take turns, so that a change in the machine's load falls on all alike."""
    times = np.empty((warm_up + rounds, len(subjects)))
    for turn, index in np.ndindex(times.shape):
        started = time.perf_counter()
        subjects[index]()
        times[turn, index] = time.perf_counter() - started
    return np.median(times[warm_up:] * 1000, axis=0).tolist()
