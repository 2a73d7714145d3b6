"""The 8-bit grids of a model's outputs. They must hold what any picture gives, not just the calibration set."""

from detsdk.graph.ranges import Grid, Observed
from detsdk.spec import Head

_SCORE_LOGITS = (-9.25, 5.5)  # probabilities from 0.0001 to 0.996
_SATURATED = 5.5  # a sigmoid is within 0.004 of its limit here
_MARGIN = 1.25


def head_grid(head: Head, name: str, observed: Observed) -> Grid:
    """For the output `name` of a head that has tensors for each stride."""
    position = head.outputs.index(name) % len(head.widths)
    parts = {role: part for role, part in head.parts.items() if part.output == position}
    squashed = all(set(part.activations) == {"sigmoid"} for part in parts.values())
    if squashed and parts.keys() <= {"objectness", "classes"}:
        return Grid.spanning(*_SCORE_LOGITS)
    low, high = (end * _MARGIN for end in observed.extremes)
    if squashed and parts.keys() == {"box"}:
        low, high = max(low, -_SATURATED), min(high, _SATURATED)
    return Grid.spanning(low, high)
