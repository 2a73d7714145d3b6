"""Thresholds scores as they are stored, and runs the rest of each head only around the cells that pass."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from detsdk.arrays import Array, Cells, Indices
from detsdk.backends.base import SparsePlan
from detsdk.backends.litert.program import Program, dequantised
from detsdk.formats.litert.editing import part_of, reach_of
from detsdk.formats.litert.model import CONV_2D, DEPTHWISE_CONV_2D, DEQUANTIZE, End, LitertModel, Operator

_ELEMENTWISE = (0, 14, 18, 98)  # ADD, LOGISTIC, MUL and LEAKY_RELU
_CELLS_A_RUN = (
    100  # patches go in batches of one size, since resizing an interpreter costs more than running it
)
_MOST_BYTES = 40_000_000  # each part holds a copy of the file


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
        self._plan = plan
        self._levels = [[ends[name] for name in level] for level in plan.levels]
        scores = [level[plan.screen].index for level in self._levels]
        trunk = _needed_for(model, scores)
        self._branches: list[_Branch | None] = []
        self._outputs = list(scores)
        for level in self._levels:
            rest = [end.index for end in level if end.index not in scores]
            branch = _Branch.of(model, trunk, rest, threads) if len(data) <= _MOST_BYTES else None
            self._branches.append(branch)
            self._outputs += [branch.source] if branch else rest
        self._outputs = list(dict.fromkeys(self._outputs))
        part = part_of(model, data, _needed_for(model, self._outputs), model.inputs[0].index, self._outputs)
        self._trunk = Program(part, threads, paired)
        self._channels = None if len(plan.channels) == plan.depths[plan.screen] else np.array(plan.channels)

    def run(self, tensor: Array, cutoff: float) -> list[Cells]:
        maps = dict(zip(self._outputs, self._trunk.run(tensor), strict=True))
        results = []
        for level, branch in zip(self._levels, self._branches, strict=True):
            screen = level[self._plan.screen]
            places = self._passing(maps[screen.index], screen, cutoff)
            if not len(places):
                results += [Cells(places, np.empty((0, depth), np.float32)) for depth in self._plan.depths]
                continue
            rows = branch.rows(maps[branch.source], places) if branch else {}
            for end, depth in zip(level, self._plan.depths, strict=True):
                stored = rows[end.index] if end.index in rows else maps[end.index].reshape(-1, depth)[places]
                results.append(Cells(places, dequantised(stored, end)))
        return results

    def _passing(self, stored: Array, end: End, cutoff: float) -> Indices:
        scores = stored.reshape(-1, self._plan.depths[self._plan.screen])
        scores = scores if self._channels is None else scores[:, self._channels]
        least = math.floor(min(max(cutoff / end.scale + end.zero, -1e6), 1e6)) if end.scale else cutoff
        high = np.flatnonzero(scores > least)
        if len(high) < 2:
            return high // scores.shape[1]
        marked = np.zeros(len(scores), bool)
        marked[high // scores.shape[1]] = True
        return marked.nonzero()[0]


class _Branch:
    """The operators that lead from one feature map to outputs that nothing else needs."""

    def __init__(self, data: bytes, source: int, outputs: Sequence[int], reach: int, threads: int) -> None:
        self.source, self._outputs, self._reach = source, outputs, reach
        self._on_patches, self._on_map = Program(data, 1), Program(data, threads)

    @classmethod
    def of(
        cls, model: LitertModel, trunk: set[Operator], outputs: list[int], threads: int
    ) -> "_Branch | None":
        operators = _needed_for(model, outputs, lambda item: item in trunk)
        weights = {
            item.outputs[0]
            for item in operators
            if item.code == DEQUANTIZE and model.tensors[item.inputs[0]].is_constant
        }
        reaches: dict[int, int] = {}
        sources = set()
        for operator in model.operators:
            if operator not in operators or operator.outputs[0] in weights:
                continue
            fixed = [
                index for index in operator.inputs if index in weights or model.tensors[index].is_constant
            ]
            maps = [index for index in operator.inputs if index not in fixed]
            if operator.code in (CONV_2D, DEPTHWISE_CONV_2D):
                reach = reach_of(model, operator)
            else:
                per_channel = all(math.prod(model.tensors[index].shape[:-1]) == 1 for index in fixed)
                reach = 0 if operator.code in _ELEMENTWISE and per_channel else None
            if reach is None or not maps:
                return None
            sources |= set(maps) - reaches.keys()
            reaches[operator.outputs[0]] = reach + max(reaches.get(index, 0) for index in maps)
        if len(sources) != 1 or not set(outputs) <= reaches.keys():
            return None
        (source,) = sources
        return cls(
            part_of(model, model.data, operators, source, outputs),
            source,
            outputs,
            max(reaches.values()),
            threads,
        )

    def rows(self, features: Array, places: Indices) -> dict[int, Array]:
        """By output, its stored values at `places`. They are those that the whole map gives."""
        _, height, width, depth = features.shape
        side = 2 * self._reach + 1
        batch = max(_CELLS_A_RUN // side**2, 1)
        if side > min(height, width) or (len(places) + batch) * side**2 > height * width * 0.75:
            outputs = [item.reshape(height * width, -1)[places] for item in self._on_map.run(features)]
            return dict(zip(self._outputs, outputs, strict=True))
        chosen = np.arange(len(places))
        cells = places
        if self._reach:
            # A patch by the edge is moved inwards, so that its padding is the map's own.
            y, x = np.divmod(places, width)
            top, left = (
                np.minimum(np.maximum(at - self._reach, 0), end - side)
                for at, end in ((y, height), (x, width))
            )
            window = np.add.outer(np.arange(side) * width, np.arange(side))
            cells = np.add.outer(top * width + left, window).ravel()
            chosen = chosen * side**2 + (y - top) * side + x - left
        patches = np.zeros((-(-len(places) // batch), batch, side, side, depth), features.dtype)
        patches.reshape(-1, depth)[: len(cells)] = features.reshape(-1, depth)[cells]
        runs = zip(*map(self._on_patches.run, patches), strict=True)
        return {
            index: np.concatenate(parts).reshape(-1, parts[0].shape[3])[chosen]
            for index, parts in zip(self._outputs, runs, strict=True)
        }


def _needed_for(
    model: LitertModel, outputs: Sequence[int], stops: Callable[[Operator], bool] = lambda _: False
) -> set[Operator]:
    wanted, needed = set(outputs), set()
    for operator in reversed(model.operators):
        if not wanted.isdisjoint(operator.outputs) and not stops(operator):
            needed.add(operator)
            wanted.update(operator.inputs)
    return needed
