"""Adds up the differences between two models' head tables, and says which column is beyond its limit."""

from collections.abc import Iterable, Sequence

import numpy as np

from detsdk.arrays import Array
from detsdk.spec import ModelSpec
from detsdk.verification.head_table import are_comparable, column_names
from detsdk.verification.tolerances import MOST_QUERIES, TOLERANCES, Tolerance

_NOT_A_NUMBER = 1e9
_UNBOUNDED = ("landmark", "coefficients", "prototypes")  # so their rounding error grows with them


class HeadErrors:
    """The errors of any number of pictures, for each stride and column."""

    def __init__(self, spec: ModelSpec) -> None:
        self._strides, self._names = spec.strides, column_names(spec)
        self._worst = np.zeros((len(spec.strides), len(self._names)))
        self._squares = np.zeros_like(self._worst)
        self._means: list[Array | float] = [0.0] * len(spec.strides)
        """For each stride, summed over the pictures, as (anchor, column)."""
        self._has_queries = bool(spec.queries)
        self.pictures = 0

    def add(self, expected: Iterable[Array], found: Iterable[Array]) -> "HeadErrors":
        """Count in one picture's tables."""
        is_unbounded = np.array([name.startswith(_UNBOUNDED) for name in self._names])
        for level, (first, second) in enumerate(zip(expected, found, strict=True)):
            second = _nearest_rows(first, second) if self._has_queries else second
            error = np.nan_to_num(
                second - first, nan=_NOT_A_NUMBER, posinf=_NOT_A_NUMBER, neginf=_NOT_A_NUMBER
            )
            error[..., is_unbounded] /= np.fmax(np.abs(first[..., is_unbounded]), 1)
            if self._has_queries:
                error = np.quantile(np.abs(error), MOST_QUERIES, axis=1, keepdims=True)
            self._worst[level] = np.maximum(self._worst[level], np.abs(error).max(axis=(0, 1)))
            self._squares[level] += np.square(error).mean(axis=(0, 1))
            self._means[level] += error.mean(axis=1)
        self.pictures += 1
        return self

    @property
    def worst(self) -> float:
        """The largest error of any value."""
        return float(self._worst.max())

    def failures(self, tolerance: Tolerance) -> list[str]:
        """Describe the worst column of each stride that is beyond `tolerance`."""
        is_size = np.isin(self._names, ("box width", "box height"))
        failures = []
        for stride, worst, squares, means in zip(
            self._strides, self._worst, self._squares, self._means, strict=True
        ):
            rms = np.sqrt(squares / self.pictures)
            drift = np.abs(means).max(axis=0) / self.pictures * is_size
            excess = np.max(
                [worst / tolerance.head, rms / tolerance.head_rms, drift / tolerance.size], axis=0
            )
            if excess[column := int(excess.argmax())] > 1:
                subject = "table of queries" if self._has_queries else f"head of stride {stride}"
                failures.append(
                    f"The {subject} is wrong: its {self._names[column]} is off by up to "
                    f"{worst[column]:.3g} ({rms[column]:.3g} root mean square)."
                )
        return failures


def tables_agree(expected: Sequence[Array], found: Sequence[Array], spec: ModelSpec) -> bool:
    """True if two head tables of one picture are the same, to float32's tolerance."""
    return are_comparable(expected, found) and not HeadErrors(spec).add(expected, found).failures(
        TOLERANCES["fp32"]
    )


def stray_queries(expected: Sequence[Array], found: Sequence[Array], limit: float) -> int:
    """Count one picture's queries that none of the other model's is within `limit` of, for the model that has more.

    On a flat picture many are alike, so a few sound ones can match all of the other's.
    """
    (first,), (second,) = expected, found
    return max(
        int(np.count_nonzero(~(np.abs(_nearest_rows(own, other) - own) <= limit).all(axis=2)))
        for own, other in ((first, second), (second, first))
    )


def _nearest_rows(expected: Array, found: Array) -> Array:
    """Pick for each of the `expected` queries the most alike of those `found`. Both are (1, query, column)."""
    distances = (np.nan_to_num(np.abs(found[0] - row).sum(axis=1), nan=np.inf) for row in expected[0])
    return found[:, [each.argmin() for each in distances]]
