"""Keeps what native libraries print away from stdout, which holds only results."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STDOUT = 1
_lock = threading.RLock()


@contextmanager
def native_stdout_hidden() -> Iterator[None]:
    """Point the stdout descriptor at the null device. It is process-wide, so keep the block short."""
    if sys.__stdout__ is None:  # a windowed program has no descriptor to protect
        yield
        return
    c_library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    with _lock:
        c_library.fflush(None)
        original, null = os.dup(_STDOUT), os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, _STDOUT)
        try:
            yield
        finally:
            c_library.fflush(None)  # or C's buffer would come out later, on the real stdout
            os.dup2(original, _STDOUT)
            os.close(original)
            os.close(null)
