"""Names for the array types that pass between the layers."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.intp]
Size: TypeAlias = tuple[int, int]
"""Width, then height, in pixels."""


class Cells(NamedTuple):
    """Some cells of a (1, C, H, W) tensor."""

    places: Indices
    """(N,): each is y * W + x."""
    values: Floats
    """(N, C)"""
