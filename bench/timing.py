import time
from collections.abc import Callable, Sequence

import numpy as np

WARM_UP = 3


def race(subjects: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Median milliseconds of each. They take turns, so that a change in the machine's load falls on all."""
    times = np.empty((WARM_UP + rounds, len(subjects)))
    for turn, index in np.ndindex(times.shape):
        started = time.perf_counter()
        subjects[index]()
        times[turn, index] = time.perf_counter() - started
    return np.median(times[WARM_UP:] * 1000, axis=0).tolist()
