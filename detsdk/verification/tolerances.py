"""How closely two models must agree at each precision. docs/exporting.md states these limits."""

import math
from dataclasses import dataclass, replace

HALF_ARITHMETIC = "fp16 arithmetic"
MOST_QUERIES = 0.75
"""The share of a DETR's queries, of its detections and of the pictures that must be within the limits.

Its queries start from the best cells, in order. Where two nearly tie, a last bit decides, and those queries differ.
"""
TIED_QUERIES = 0.02
"""The share of them that may stray in every picture, at float32. A tie costs one or two of 300, and in few pictures."""
_FEW_ROWS = 3  # the limits on root mean square error are set for whole heads
_FEW_ROWS_SIZE = 0.2


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Limits on the heads, in the units of `head_table`, and then on detections.

    At an exact precision every value and every detection must be within them. At a lossy one, rounding moves
    single values far in a sound model, so they apply to all pictures together and to the median object.
    """

    head: float = math.inf
    """For the worst value of any head. Only the exact precisions have it."""
    head_rms: float
    """For the root mean square error of the worst column."""
    size: float
    """For the mean error of an anchor's log width or height. Noise cancels there, and a wrong anchor does not."""
    repeat: float
    """For the mean error of any column, against what the same file gave at the same precision."""
    pixels: float = 1.5
    """For boxes and landmarks, on the canvas."""
    size_share: float = 0.0
    """Added to `pixels`, as a share of the box's longer side."""
    score: float
    mask: float = 0.15
    """For 1 minus the IoU of two masks. It applies to the median object, since one pixel can be much of a small one."""

    @property
    def is_lossy(self) -> bool:
        """True if single values are free to stray."""
        return self.head == math.inf

    def for_rows(self) -> "Tolerance":
        """The limits for the handful of rows in a stored check."""
        return replace(self, head_rms=self.head_rms * _FEW_ROWS, size=min(self.head, _FEW_ROWS_SIZE))

    def for_own_averages(self) -> "Tolerance":
        """The limits for averages that the same file gave in the same arithmetic."""
        return replace(self, head=self.repeat, size=self.repeat)


TOLERANCES = {
    "fp32": Tolerance(head=0.01, head_rms=0.01, size=0.01, repeat=0.002, pixels=0.5, score=0.005, mask=0.01),
    "fp16": Tolerance(
        head=0.5, head_rms=0.05, size=0.02, repeat=0.02, size_share=0.005, score=0.02, mask=0.03
    ),
    HALF_ARITHMETIC: Tolerance(head_rms=0.2, size=0.02, repeat=0.2, size_share=0.01, score=0.05),
    "int16": Tolerance(head_rms=0.3, size=0.08, repeat=0.02, size_share=0.01, score=0.05),
    "bf16": Tolerance(head_rms=0.2, size=0.08, repeat=0.08, size_share=0.01, score=0.05),
    "int8": Tolerance(head_rms=0.8, size=0.18, repeat=0.1, size_share=0.04, score=0.1),
}
"""From strictest to loosest."""


def loosest(*precisions: str) -> str:
    """The one of these precisions whose tolerance is the widest."""
    return max(precisions, key=list(TOLERANCES).index)
