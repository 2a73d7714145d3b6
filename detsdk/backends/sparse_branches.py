"""Runs the branches of a split head only around the cells where its scores are high.

A branch is a few convolutions, so a cell's values depend on a small window of one feature map. The rows and
columns that those windows touch form a smaller map, on which the runtime's own layers give the same values.
It keeps the edges that a window reaches, so padding stays right, and it is never larger than the whole.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detsdk.arrays import Array, Cells, Indices
from detsdk.backends.base import SparsePlan


class Link(NamedTuple):
    """How one tensor of a graph is made."""

    inputs: Sequence[str]
    reach: int | None
    """How many cells away it looks. None unless it keeps the grid, and treats every cell alike."""


@dataclass(frozen=True)
class Branch:
    source: str
    reach: int


@dataclass(frozen=True)
class Branches:
    plan: SparsePlan
    by_output: Mapping[str, Branch]

    @property
    def trunk_outputs(self) -> list[str]:
        """What must be computed everywhere. A branch's source comes before the scores that share it."""
        names = (
            self.by_output[name].source if name in self.by_output else name
            for level in self.plan.levels
            for name in sorted(level, key=lambda name: name not in self.by_output)
        )
        return list(dict.fromkeys(names))

    def cells(self, trunk: Sequence[Array], cutoff: float, run: Callable[[str, Array], Array]) -> list[Cells]:
        """`trunk` holds the `trunk_outputs`. `run` gives an output from a part of its branch's source."""
        plan, held = self.plan, dict(zip(self.trunk_outputs, trunk, strict=True))
        found = []
        for level in plan.levels:
            scores = held[level[plan.screen]][0]
            screened = scores if len(plan.channels) == len(scores) else scores[list(plan.channels)]
            places = np.flatnonzero(~(screened.max(axis=0) <= cutoff))  # NaN is kept, so that it shows
            rows, columns = np.divmod(places, scores.shape[2])
            for name, depth in zip(level, plan.depths, strict=True):
                if not len(places):
                    values = np.empty((depth, 0), np.float32)
                elif branch := self.by_output.get(name):
                    source = held[branch.source]
                    down, across = (
                        _around(chosen, branch.reach, side)
                        for chosen, side in zip((rows, columns), source.shape[2:], strict=True)
                    )
                    part = run(name, source.take(down, axis=2).take(across, axis=3))
                    values = part[0][:, down.searchsorted(rows), across.searchsorted(columns)]
                else:
                    values = held[name][0][:, rows, columns]
                found.append(Cells(places, values.T))
        return found


def find_branches(plan: SparsePlan, links: Mapping[str, Link]) -> Branches | None:
    """`links` is the graph, without its constants, in an order in which it can run. None if nothing is saved."""
    screens = [level[plan.screen] for level in plan.levels]
    outputs = [name for level in plan.levels for name in level]
    if plan.channels_last or any(name not in links or links[name].reach is None for name in outputs):
        return None
    needed = _ancestors(screens, links)
    # Where a layer has several outputs, as ncnn's Split has, one that is needed makes them all.
    shared = {id(links[name]) for name in needed if name in links}
    known = {name: Branch(name, 0) for name in needed}
    for name, link in links.items():
        before = [known.get(source) for source in link.inputs]
        sources = {branch and branch.source for branch in before}
        if id(link) in shared:
            known[name] = Branch(name, 0)
        elif link.reach is not None and len(sources) == 1 and (source := sources.pop()):
            known[name] = Branch(source, link.reach + max(branch.reach for branch in before if branch))
    branches = {name: known[name] for name in outputs if name in known and known[name].reach}
    return Branches(plan, branches) if branches else None


def convolution_reach(
    kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[int]
) -> int | None:
    """Of a convolution with zero padding, which `pads` gives for all four sides."""
    extents = {(side - 1) * step for side, step in zip(kernel, dilations, strict=True)}
    same = set(strides) == {1} and len(extents) == 1 and {2 * pad for pad in pads} == extents
    return pads[0] if same else None


def _ancestors(names: Iterable[str], links: Mapping[str, Link]) -> set[str]:
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += links[name].inputs if name in links else ()
    return found


def _around(chosen: Indices, reach: int, side: int) -> Indices:
    near = np.zeros(side + 2 * reach, bool)
    near[np.add.outer(chosen, np.arange(2 * reach + 1))] = True
    return np.flatnonzero(near[reach : reach + side])
