"""Thresholds scores as they are stored, and runs the rest of each head only around the cells that pass.

The forward pass leaves the caches cold, where each call takes microseconds. So this makes few.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from detsdk.arrays import Array, Cells, Indices
from detsdk.backends.base import SparsePlan
from detsdk.backends.litert.cells import cells_above, dequantised_rows, patches_around
from detsdk.backends.litert.program import Program, Session
from detsdk.formats.litert.editing import Branch, branch_to, needed_for, part_of
from detsdk.formats.litert.model import End, LitertModel, Operator

# Patches go in batches of one size, since resizing an interpreter costs more than running it.
_CELLS_A_RUN = 50
_MOST_BYTES = 40_000_000  # each part holds a copy of the file


class _BranchRunner:
    """The operators that lead from one feature map to outputs that nothing else needs."""

    def __init__(self, model: LitertModel, branch: Branch, outputs: Sequence[int], threads: int) -> None:
        data = part_of(model, model.data, branch.operators, branch.source, outputs)
        self._on_patches, self._on_map = Program(data, 1), Program(data, threads)
        self.source, self._side = branch.source, 2 * branch.reach + 1
        self._batch = max(_CELLS_A_RUN // self._side**2, 1)

    def run(self, features: Array, places: Indices) -> tuple[list[Array], Indices]:
        """The outputs as they are stored, and which of their cells hold what the whole map gives at `places`."""
        _, height, width, _ = features.shape
        side, batch = self._side, self._batch
        covers_most = 4 * (len(places) + batch) * side * side > 3 * height * width
        if covers_most or side > height or side > width:
            return self._on_map.run(features), places
        patches, centres = patches_around(features, places, side, batch)
        if len(patches) == 1:
            return self._on_patches.run(patches[0]), centres
        return list(map(np.concatenate, zip(*map(self._on_patches.run, patches), strict=True))), centres


@dataclass
class _Level:
    scores: End
    others: list[End]
    branch: _BranchRunner | None
    """What makes the others, unless the trunk does."""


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
        fetched = list(scores)
        for level in self._levels:
            fetched += [level.branch.source] if level.branch else [end.index for end in level.others]
        fetched = list(dict.fromkeys(fetched))
        part = part_of(model, data, needed_for(model, fetched), model.inputs[0].index, fetched)
        self._trunk, self._screen = Program(part, threads, paired), plan.screen
        self._channels = None if len(plan.channels) == plan.depths[plan.screen] else np.array(plan.channels)
        self._nothing = [
            Cells(np.empty(0, np.intp), np.empty((0, depth), np.float32)) for depth in plan.depths
        ]

    def run(self, tensor: Array, cutoff: float) -> list[Cells]:
        return self._trunk.read(tensor, self._cells, cutoff)

    def _cells(self, trunk: Session, cutoff: float) -> list[Cells]:
        results = []
        for level in self._levels:
            scores = trunk.fetch(level.scores.index)
            screened = scores if self._channels is None else scores.take(self._channels, 3)
            places = cells_above(screened, level.scores, cutoff)
            if not len(places):
                results += self._nothing
                continue
            if level.branch:
                maps, rows = level.branch.run(trunk.fetch(level.branch.source), places)
            else:
                maps, rows = [trunk.fetch(end.index) for end in level.others], places
            cells = [
                Cells(places, dequantised_rows(maps[at], end, rows)) for at, end in enumerate(level.others)
            ]
            cells.insert(self._screen, Cells(places, dequantised_rows(scores, level.scores, places)))
            results += cells
        return results


def _level(
    model: LitertModel, trunk: Collection[Operator], ends: list[End], screen: int, threads: int
) -> _Level:
    others = ends[:screen] + ends[screen + 1 :]
    outputs = [end.index for end in others]
    branch = branch_to(model, outputs, trunk) if len(model.data) <= _MOST_BYTES else None
    return _Level(ends[screen], others, _BranchRunner(model, branch, outputs, threads) if branch else None)
