"""The 8-bit grids of a model's outputs. They must hold what any picture gives, not just the calibration set."""

from collections.abc import Callable
from functools import partial

from detsdk.graph.ranges import Grid, Observed
from detsdk.spec import PER_STRIDE_LAYOUTS, Head, Part

_SCORE_LOGITS = (-9.25, 5.5)  # probabilities from 0.0001 to 0.996
_SATURATED = 5.5
_MARGIN = 1.25


def head_grids(head: Head) -> dict[str, Callable[[Observed], Grid]]:
    """By output name, what chooses its grid."""
    choosers: dict[str, Callable[[Observed], Grid]] = {}
    for index, name in enumerate(head.outputs if head.layout in PER_STRIDE_LAYOUTS else ()):
        parts = {role: part for role, part in head.parts.items() if part.output == index % len(head.widths)}
        choosers[name] = partial(_grid, {str(role): part for role, part in parts.items()})
    return choosers


def _grid(parts: dict[str, Part], observed: Observed) -> Grid:
    low, high = (end * _MARGIN for end in observed.extremes)
    if any(set(part.activations) != {"sigmoid"} for part in parts.values()):
        return Grid.spanning(low, high)
    if parts.keys() & {"objectness", "classes"}:
        return Grid.spanning(*_SCORE_LOGITS)
    return Grid.spanning(max(low, -_SATURATED), min(high, _SATURATED))
