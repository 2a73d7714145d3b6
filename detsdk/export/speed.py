"""Times an export beside its source, since a lossy precision is only worth having where it is faster."""

import time

import numpy as np

from detsdk.arrays import Array
from detsdk.detector import Detector

_ROUNDS = 7


def milliseconds_each(detectors: list[Detector], image: Array) -> list[float]:
    """The median time of `detect`. The detectors take turns, so that other load falls on all alike."""
    times = np.empty((_ROUNDS, len(detectors)))
    for turn, index in np.ndindex(times.shape):
        started = time.perf_counter()
        detectors[index].detect(image)
        times[turn, index] = time.perf_counter() - started
    return np.median(times * 1000, axis=0).round(2).tolist()
