"""Notes what a tensor holds on calibration images, and chooses the 8-bit grid that loses least of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from detsdk.arrays import Array
from detsdk.errors import ExportError

_LEVELS = 255
_SAMPLES_PER_IMAGE, _CELLS_FOR_VARIANCE = 100_000, 2000
# A value's bin is the top half of its float32 bits, so one pass needs no range and resolves under 1 %.
_BINS = 1 << 16
_BIN_VALUES = ((np.arange(_BINS, dtype=np.uint32) << 16) | 0x8000).view(np.float32)
_SHRINK = np.geomspace(1, 0.03, 48)


@dataclass(frozen=True)
class Grid:
    scale: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> "Grid":
        scale = max(high - low, 1e-6) / _LEVELS
        return cls(scale, round(-low / scale))

    def rounded(self, values: Array) -> Array:
        return np.clip(np.rint(values / self.scale), -self.zero, _LEVELS - self.zero) * self.scale


PIXEL_GRID, GATE_GRID = Grid(1 / 255, 0), Grid(1 / 256, 0)


@dataclass
class Observed:
    counts: Array = field(default_factory=lambda: np.zeros(_BINS, np.int64))
    channel_means: Array = field(default_factory=lambda: np.zeros(1))
    channel_variances: Array = field(default_factory=lambda: np.zeros(1))
    """Within an image, on average."""
    channel_peaks: Array = field(default_factory=lambda: np.zeros(1))
    """The largest magnitudes."""
    extremes: tuple[float, float] = (0.0, 0.0)
    images: int = 0

    def add(self, values: Array, channel_axis: int = 1) -> None:
        step = values.size // _SAMPLES_PER_IMAGE * 2 + 1
        while math.gcd(step, values.shape[-1]) > 1:  # or it would keep to some columns or channels
            step += 2
        self.counts += np.bincount(values.ravel()[::step].view(np.uint32) >> 16, minlength=_BINS)
        cells = np.moveaxis(values, channel_axis, -1).reshape(-1, values.shape[channel_axis])
        lowest, highest, means = cells.min(axis=0), cells.max(axis=0), cells.mean(axis=0)
        self.extremes = (
            min(self.extremes[0], float(lowest.min())),
            max(self.extremes[1], float(highest.max())),
        )
        self.channel_peaks = np.maximum(self.channel_peaks, np.maximum(highest, -lowest))
        self.images += 1
        variances = cells[:: 1 + len(cells) // _CELLS_FOR_VARIANCE * 2].var(axis=0)
        self.channel_variances = self.channel_variances + (variances - self.channel_variances) / self.images
        self.channel_means = self.channel_means + (means - self.channel_means) / self.images


def best_grid(counts: Array, effect: Callable[[Array], Array]) -> Grid:
    """The grid with the least squared error in `effect`, the activation that will be applied to the values.

    Before a SiLU, that gives up the negative tail, which is long and all comes to nearly nothing.
    """
    held = np.flatnonzero(counts)
    values, weights = _BIN_VALUES[held].astype(float), counts[held]
    if not np.isfinite(values).all():
        raise ExportError(
            "The model gives NaN or infinity on the calibration images, so its weights are damaged."
        )
    exact = effect(values)

    def error(low: float, high: float) -> float:
        return float((weights * np.square(effect(Grid.spanning(low, high).rounded(values)) - exact)).sum())

    lowest, highest = min(values.min(), 0), max(values.max(), 0)
    high = highest
    for _ in range(2):
        low = min(lowest * _SHRINK, key=lambda end: error(end, high))
        high = min(highest * _SHRINK, key=lambda end: error(low, end))
    return Grid.spanning(low, high)
