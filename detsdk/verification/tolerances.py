"""How closely each precision must agree. docs/exporting.md states these, and what they were set against."""

import math
from dataclasses import dataclass, replace

_NONE = math.inf  # single values of a lossy precision can be far off while the model is sound
_FEW_ROWS = 3  # the limits on root mean square error are set for whole heads
_FEW_ROWS_SIZE = 0.2
HALF_SUMS = "fp16 arithmetic"


@dataclass(frozen=True)
class Tolerance:
    """The first four are in the units of `head_table`."""

    head: float
    """For the worst value of any head."""
    head_rms: float
    """For the root mean square error of the worst column."""
    size: float
    """For the mean error of an anchor's log width or height. Noise cancels there, and a wrong anchor does not."""
    repeat: float
    """For the mean error of any column, against what the same file gave at the same precision."""
    pixels: float = _NONE
    """For boxes and landmarks, on the canvas."""
    score: float = _NONE
    matched: float = 1.0
    """The least share of detections that the other model must also make."""
    size_share: float = 0.0
    """Added to `pixels`, as a share of the box's longer side."""

    def for_rows(self) -> "Tolerance":
        """For the handful of rows in a stored check."""
        return replace(self, head_rms=self.head_rms * _FEW_ROWS, size=min(self.head, _FEW_ROWS_SIZE))

    def for_averages(self, own: bool) -> "Tolerance":
        return replace(self, head=self.repeat, size=self.repeat) if own else self


TOLERANCES = {
    "fp32": Tolerance(head=0.01, head_rms=0.01, size=0.01, repeat=0.002, pixels=0.5, score=0.005),
    "fp16": Tolerance(
        head=0.5, head_rms=0.05, size=0.02, repeat=0.02, pixels=1.5, score=0.02, size_share=0.005
    ),
    HALF_SUMS: Tolerance(
        head=_NONE, head_rms=0.2, size=0.02, repeat=0.2, pixels=1.5, score=0.05, size_share=0.01
    ),
    "int16": Tolerance(head=_NONE, head_rms=0.3, size=0.08, repeat=0.02, matched=0.9),
    "bf16": Tolerance(head=_NONE, head_rms=0.2, size=0.08, repeat=0.08, matched=0.9),
    "int8": Tolerance(head=_NONE, head_rms=0.8, size=0.18, repeat=0.1, matched=0.8),
}
"""From strictest to loosest."""


def loosest(*precisions: str) -> str:
    return max(precisions, key=list(TOLERANCES).index)
