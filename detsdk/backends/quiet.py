"""Keeps what native libraries print away from stdout, which holds only results."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

_STDOUT, _STDERR = 1, 2
_lock = threading.RLock()


def native_stdout_hidden() -> AbstractContextManager[None]:
    """Point the stdout descriptor at the null device. It is process-wide, so keep the block short."""
    return _hidden(_STDOUT, sys.__stdout__)


def native_stderr_hidden() -> AbstractContextManager[None]:
    return _hidden(_STDERR, sys.__stderr__)


@contextmanager
def _hidden(descriptor: int, stream: object) -> Iterator[None]:
    if stream is None:  # a windowed program has no descriptor to protect
        yield
        return
    c_library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    with _lock:
        c_library.fflush(None)
        original, null = os.dup(descriptor), os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, descriptor)
        try:
            yield
        finally:
            c_library.fflush(None)  # or C's buffer would come out later, on the real stream
            os.dup2(original, descriptor)
            os.close(original)
            os.close(null)
