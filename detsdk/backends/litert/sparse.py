"""Thresholds scores as they are stored, and runs the rest of each head only around the cells that pass.

The forward pass leaves the caches cold, where each NumPy call takes microseconds. So this makes few.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from detsdk.arrays import Array, Cells, Indices
from detsdk.backends.base import SparsePlan
from detsdk.backends.litert.program import Program, dequantised
from detsdk.formats.litert.editing import branch_to, needed_for, part_of
from detsdk.formats.litert.model import End, LitertModel, Operator

# Patches go in batches of one size, since resizing an interpreter costs more than running it.
_CELLS_A_RUN = 50
_MOST_BYTES = 40_000_000  # each part holds a copy of the file
_BEYOND_ANY_GRID = 1e6


class _Branch:
    """The operators that lead from one feature map to outputs that nothing else needs."""

    def __init__(self, data: bytes, reach: int, threads: int) -> None:
        self._on_patches, self._on_map = Program(data, 1), Program(data, threads)
        self._reach, self._side = reach, 2 * reach + 1
        self._batch = max(_CELLS_A_RUN // self._side**2, 1)
        self._window = np.indices((self._side, self._side)).reshape(2, -1)

    def rows(self, features: Array, places: Indices) -> list[Array]:
        """Each output's stored values at `places`. They are those that the whole map gives."""
        _, height, width, depth = features.shape
        side, count = self._side, len(places)
        if side > min(height, width) or (count + self._batch) * side**2 > height * width * 0.75:
            return [item.reshape(height * width, -1).take(places, 0) for item in self._on_map.run(features)]
        cells, centres = places, None
        if self._reach:
            # A patch by the edge is moved inwards, so that its padding is the map's own.
            y, x = np.divmod(places, width)
            top = np.minimum(np.maximum(y - self._reach, 0), height - side)
            left = np.minimum(np.maximum(x - self._reach, 0), width - side)
            cells = ((top * width + left)[:, None] + (self._window[0] * width + self._window[1])).ravel()
            centres = np.arange(0, len(cells), side**2) + (y - top) * side + (x - left)
        patches = np.zeros((-(-count // self._batch), self._batch, side, side, depth), features.dtype)
        patches.reshape(-1, depth)[: len(cells)] = features.reshape(-1, depth).take(cells, 0)
        runs = list(map(self._on_patches.run, patches))
        outputs = runs[0] if len(runs) == 1 else map(np.concatenate, zip(*runs, strict=True))
        tables = (item.reshape(-1, item.shape[3]) for item in outputs)
        return [table[:count] if centres is None else table.take(centres, 0) for table in tables]


@dataclass
class _Level:
    ends: Sequence[End]
    fetched: list[int]
    """The tensors that the trunk gives for it: its scores, and then its branch's input or its other outputs."""
    branch: _Branch | None


class SparseModel:
    def __init__(
        self,
        model: LitertModel,
        data: bytes,
        plan: SparsePlan,
        ends: dict[str, End],
        threads: int,
        paired: bool,
    ) -> None:
        """`data` is the model as it is to run, which takes `paired` pixels or plain ones."""
        scores = [ends[names[plan.screen]].index for names in plan.levels]
        trunk = needed_for(model, scores)
        self._levels = [
            _level(model, trunk, [ends[name] for name in names], plan.screen, threads)
            for names in plan.levels
        ]
        self._fetched = list(dict.fromkeys(index for level in self._levels for index in level.fetched))
        part = part_of(model, data, needed_for(model, self._fetched), model.inputs[0].index, self._fetched)
        self._trunk, self._screen, self._depths = Program(part, threads, paired), plan.screen, plan.depths
        self._channels = None if len(plan.channels) == plan.depths[plan.screen] else np.array(plan.channels)
        self._nothing = [
            Cells(np.empty(0, np.intp), np.empty((0, depth), np.float32)) for depth in plan.depths
        ]

    def run(self, tensor: Array, cutoff: float) -> list[Cells]:
        maps = dict(zip(self._fetched, self._trunk.run(tensor), strict=True))
        results = []
        for level in self._levels:
            scores = maps[level.fetched[0]].reshape(-1, self._depths[self._screen])
            places = self._passing(scores, level.ends[self._screen], cutoff)
            if not len(places):
                results += self._nothing
                continue
            others = [maps[index] for index in level.fetched[1:]]
            if level.branch:
                rows = level.branch.rows(others[0], places)
            else:
                rows = [item.reshape(len(scores), -1).take(places, 0) for item in others]
            rows.insert(self._screen, scores.take(places, 0))
            results += [Cells(places, dequantised(*pair)) for pair in zip(rows, level.ends, strict=True)]
        return results

    def _passing(self, scores: Array, end: End, cutoff: float) -> Indices:
        if self._channels is not None:
            scores = scores[:, self._channels]
        if end.scale:
            cutoff = math.floor(min(max(cutoff / end.scale + end.zero, -_BEYOND_ANY_GRID), _BEYOND_ANY_GRID))
        (high,) = (scores > cutoff).ravel().nonzero()
        if not len(high):
            return high
        marked = np.zeros(len(scores), bool)
        marked[high // scores.shape[1]] = True
        return marked.nonzero()[0]


def _level(
    model: LitertModel, trunk: Collection[Operator], ends: Sequence[End], screen: int, threads: int
) -> _Level:
    others = [end.index for end in ends]
    scores = others.pop(screen)
    if len(model.data) > _MOST_BYTES or (branch := branch_to(model, others, trunk)) is None:
        return _Level(ends, [scores, *others], None)
    part = part_of(model, model.data, branch.operators, branch.source, others)
    return _Level(ends, [scores, branch.source], _Branch(part, branch.reach, threads))
