"""Turns the records of pickled NumPy scalars and arrays into plain values, as settings and names may be."""

import re
from typing import Any

import numpy as np

from detsdk.formats.checkpoint.inert_pickle import Record


def plain(value: Any) -> Any:
    """A number, string or flat list. Anything that is no NumPy value is returned as it is."""
    if not isinstance(value, Record) or not value.name.startswith("numpy."):
        return value
    if value.name.endswith(".scalar"):
        return _items(*value.arguments)[0]
    return _items(value.state[2], value.state[4]) if value.name.endswith("._reconstruct") else value


def _items(dtype: Record, data: Any) -> list[Any]:
    if isinstance(data, list):  # an array of objects
        return data
    code = dtype.arguments[0]
    if not re.fullmatch(r"[Uiufb]\d{1,4}", code):
        raise ValueError(f"a setting has the NumPy type {code}")
    raw = data.arguments[0].encode("latin1") if isinstance(data, Record) else data  # protocol 2 has no bytes
    return np.frombuffer(raw, f"<{code}").tolist()
