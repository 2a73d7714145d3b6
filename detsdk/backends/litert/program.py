"""Runs the bytes of a model on LiteRT's interpreters, each of which serves one thread and one shape at a time."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from detsdk.arrays import Array, Floats
from detsdk.backends.quiet import native_stderr_hidden
from detsdk.errors import InferenceError
from detsdk.extras import require
from detsdk.formats.litert.model import End

litert = require("ai_edge_litert", "litert")
Interpreter = require("ai_edge_litert.interpreter", "litert").Interpreter

_MOST_SHAPES = 2  # kept ready at once: landscape and portrait
_announced = threading.Event()


class Session:
    """One interpreter. What it gives are copies: it refuses to run while a view lives, as one may in a profiler."""

    def __init__(self, data: bytes, threads: int) -> None:
        self.interpreter: Any = Interpreter(model_content=data, num_threads=threads)
        self.input = self.interpreter.get_input_details()[0]["index"]
        self.outputs = [output["index"] for output in self.interpreter.get_output_details()]
        self.fetch: Callable[[int], Array] = self.interpreter.get_tensor

    def resize(self, shape: tuple[int, ...], fed_as: tuple[int, ...]) -> None:
        self.shape, self.fed_as = shape, fed_as
        self.interpreter.resize_tensor_input(self.input, fed_as)
        if _announced.is_set():
            self.interpreter.allocate_tensors()
        else:
            with native_stderr_hidden():  # once in a process, LiteRT announces its CPU delegate
                self.interpreter.allocate_tensors()
            _announced.set()


class Program:
    def __init__(self, data: bytes, threads: int, paired: bool = False) -> None:
        """`paired` is for a model that takes two pixels as one."""
        self._data, self._threads, self._paired = data, threads, paired
        self._idle: list[Session] = []
        self._lock = threading.Lock()  # for taking from it; appending needs none

    def run(self, tensor: Array) -> list[Array]:
        """All outputs, as they are stored."""
        return self.read(tensor, _all_outputs)

    def read(self, tensor: Array, reader: Callable[..., list[Any]], *arguments: object) -> list[Any]:
        """Runs it, and lends the session to `reader`, which may fetch only the outputs that it needs."""
        try:
            session = self._take(tensor.shape)
            session.interpreter.set_tensor(session.input, tensor.reshape(session.fed_as))
            session.interpreter.invoke()
            results = reader(session, *arguments)
        except (RuntimeError, ValueError) as error:  # and the session, which may be half resized, is dropped
            raise InferenceError(
                f"LiteRT failed on the shape {tensor.shape}: {str(error).strip()}"
            ) from error
        self._idle.append(session)
        return results

    def _take(self, shape: tuple[int, ...]) -> Session:
        """The idle one that last ran this shape. Failing that, a new one or the longest idle, made ready for it."""
        with self._lock:
            for session in self._idle:
                if session.shape == shape:
                    self._idle.remove(session)
                    return session
            spare = self._idle.pop(0) if len(self._idle) >= _MOST_SHAPES else None
        session = spare or Session(self._data, self._threads)
        session.resize(shape, (*shape[:2], shape[2] // 2, 2 * shape[3]) if self._paired else shape)
        return session


def _all_outputs(session: Session) -> list[Array]:
    return [session.fetch(index) for index in session.outputs]


def dequantised(stored: Array, end: End) -> Floats:
    if not end.scale:
        return stored.astype(np.float32, copy=False)
    values = stored.astype(np.float32)
    values -= end.zero
    values *= end.scale
    return values
