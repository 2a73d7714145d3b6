"""NNIE's number format at its outputs: 20.12 fixed point."""

import numpy as np

from detsdk.arrays import Array, Floats

FIXED_POINT_ONE = 4096


def from_fixed_point(integers: Array) -> Floats:
    return np.divide(integers, FIXED_POINT_ONE, dtype=np.float32)
