"""Finds, gathers and reads cells of feature maps, in each of the two layouts. A cell's place is y * W + x.

The forward pass leaves the caches cold, where each NumPy call takes microseconds. So this makes few.
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from detsdk.arrays import Array, Floats, Indices

RunSubgraph: TypeAlias = Callable[[Array], list[Array]]
"""From a subgraph's source to its outputs, all with their batch axis."""

_CELLS_A_RUN = 50
_BEYOND_ANY_INTEGER = 1e6


class Quantisation(NamedTuple):
    """How stored integers stand for real values. A scale of 0 means that the tensor holds floats."""

    scale: float
    zero: int

    def real(self, stored: Array) -> Floats:
        """Dequantise `stored`."""
        if not self.scale:
            return stored.astype(np.float32, copy=False)
        values = stored.astype(np.float32)
        values -= self.zero
        values *= self.scale
        return values


class ChannelsFirst:
    """Float maps of the shape (1, C, H, W), on runtimes that take a new shape at no great cost."""

    channel_axis = 1

    def places_above(self, name: str, scores: Array, cutoff: float) -> Indices:
        """Find the cells in which some channel is over `cutoff`, or is NaN, so that it is reported."""
        return np.flatnonzero(~(scores[0].max(axis=0) <= cutoff))

    def run_around(
        self, run: RunSubgraph, features: Array, places: Indices, reach: int
    ) -> tuple[list[Array], Indices]:
        """Run a branch on the rows and columns within `reach` of `places`. Give its outputs and their places.

        That smaller map keeps the edges that a window reaches, so padding stays right.
        """
        _, depth, height, width = features.shape
        if not reach:
            return run(features.reshape(1, depth, 1, -1)[..., places]), np.arange(len(places))
        y, x = np.divmod(places, width)
        rows, columns = _lines_near(y, reach, height), _lines_near(x, reach, width)
        outputs = run(features.take(rows, axis=2).take(columns, axis=3))
        return outputs, rows.searchsorted(y) * len(columns) + columns.searchsorted(x)

    def values_at(self, name: str, tensor: Array, places: Indices) -> Floats:
        """Give the values at `places`, as (N, C)."""
        return tensor.reshape(tensor.shape[1], -1)[:, places].T

    def real(self, name: str, tensor: Array) -> Floats:
        """Give a whole tensor's values."""
        return tensor


class ChannelsLast:
    """Maps of the shape (1, H, W, C) as they are stored, on a runtime for which a new shape costs more than a run."""

    channel_axis = 3

    def __init__(self, quantisation: Mapping[str, Quantisation]) -> None:
        self._quantisation = quantisation

    def places_above(self, name: str, scores: Array, cutoff: float) -> Indices:
        """Find the cells in which some channel stands for more than `cutoff`, or is NaN, so that it is reported."""
        scale, zero = self._quantisation[name]
        highest_left_out = _quantised(cutoff, scale, zero) if scale else cutoff
        if scores.max() <= highest_left_out:  # a level is often empty, and this is far quicker to tell
            return np.empty(0, np.intp)
        is_high = scores > highest_left_out if scale else ~(scores <= cutoff)
        (high,) = is_high.ravel().nonzero()
        marked = np.zeros(scores.size // scores.shape[3], bool)
        marked[high // scores.shape[3]] = True
        return marked.nonzero()[0]

    def run_around(
        self, run: RunSubgraph, features: Array, places: Indices, reach: int
    ) -> tuple[list[Array], Indices]:
        """Run a branch on a patch around each of `places`, in batches of one size. Give its outputs and their places.

        If the patches would cover most of the map, the whole map runs instead.
        """
        _, height, width, _ = features.shape
        side = 2 * reach + 1
        batch = max(_CELLS_A_RUN // side**2, 1)
        if 4 * (len(places) + batch) * side**2 > 3 * height * width or side > height or side > width:
            return run(features), places
        patches, centres = _patches_around(features, places, side, batch)
        if len(patches) == 1:
            return run(patches[0]), centres
        return list(map(np.concatenate, zip(*map(run, patches), strict=True))), centres

    def values_at(self, name: str, tensor: Array, places: Indices) -> Floats:
        """Give the real values at `places`, as (N, C)."""
        return self._quantisation[name].real(tensor.reshape(-1, tensor.shape[3]).take(places, 0))

    def real(self, name: str, tensor: Array) -> Floats:
        """Give a whole tensor's real values."""
        return self._quantisation[name].real(tensor)


@lru_cache(maxsize=64)
def _quantised(cutoff: float, scale: float, zero: int) -> int:
    """Give the highest stored integer that stands for no more than `cutoff`."""
    return math.floor(min(max(cutoff / scale + zero, -_BEYOND_ANY_INTEGER), _BEYOND_ANY_INTEGER))


def _lines_near(chosen: Indices, reach: int, count: int) -> Indices:
    """List, in order, those of `count` rows or columns that are within `reach` of a chosen one."""
    near = np.zeros(count + 2 * reach, bool)
    near[np.add.outer(chosen, np.arange(2 * reach + 1))] = True
    return np.flatnonzero(near[reach : reach + count])


def _patches_around(features: Array, places: Indices, side: int, batch: int) -> tuple[Array, Indices]:
    """Copy square patches as (runs, batch, side, side, C), and say where each of `places` is among their cells."""
    _, height, width, depth = features.shape
    corners, window, inside = _patch_layout(height, width, side)
    cells = (corners.take(places, 0) + window).ravel()
    patches = np.zeros((-(-len(places) // batch), batch, side, side, depth), features.dtype)
    patches.reshape(-1, depth)[: len(cells)] = features.reshape(-1, depth).take(cells, 0)
    return patches, inside.take(places) + np.arange(0, len(cells), side**2)


@lru_cache(maxsize=64)
def _patch_layout(height: int, width: int, side: int) -> tuple[Indices, Indices, Indices]:
    """Give the corner of each cell's patch, a patch's places from its corner, and each cell's place in its patch.

    A patch by the edge is moved inwards, so that its padding is the map's own.
    """
    y, x = np.divmod(np.arange(height * width), width)
    top, left = (y - side // 2).clip(0, height - side), (x - side // 2).clip(0, width - side)
    window = np.add.outer(np.arange(side) * width, np.arange(side)).ravel()
    return (top * width + left)[:, None], window, (y - top) * side + (x - left)
