"""Runs the bytes of a model on LiteRT's interpreters, each of which serves one thread and one shape at a time."""

import threading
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


class Program:
    def __init__(self, data: bytes, threads: int, paired: bool = False) -> None:
        """`paired` is for a model that takes two pixels as one."""
        self._data, self._threads, self._paired = data, threads, paired
        self._idle: list[_Session] = []
        self._lock = threading.Lock()

    def run(self, tensor: Array) -> list[Array]:
        """All outputs, as they are stored."""
        try:
            fed = tensor.reshape(*tensor.shape[:2], -1, 2 * tensor.shape[3]) if self._paired else tensor
            session = self._take(fed.shape) or _Session(self._data, self._threads)
            outputs = session.run(fed)
        except (RuntimeError, ValueError) as error:  # and the session, which may be half resized, is dropped
            raise InferenceError(
                f"LiteRT failed on the shape {tensor.shape}: {str(error).strip()}"
            ) from error
        with self._lock:
            self._idle.append(session)
        return outputs

    def _take(self, shape: tuple[int, ...]) -> "_Session | None":
        with self._lock:
            shapes = [session.shape for session in self._idle]
            if shape in shapes:
                return self._idle.pop(shapes.index(shape))
            return self._idle.pop(0) if len(shapes) >= _MOST_SHAPES else None


class _Session:
    def __init__(self, data: bytes, threads: int) -> None:
        self._interpreter: Any = Interpreter(model_content=data, num_threads=threads)
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in self._interpreter.get_output_details()]
        self.shape: tuple[int, ...] | None = None

    def run(self, tensor: Array) -> list[Array]:
        interpreter = self._interpreter
        if tensor.shape != self.shape:
            interpreter.resize_tensor_input(self._input, tensor.shape)
            if _announced.is_set():
                interpreter.allocate_tensors()
            else:
                with native_stderr_hidden():  # once in a process, LiteRT announces its CPU delegate
                    interpreter.allocate_tensors()
                _announced.set()
            self.shape = tensor.shape
        interpreter.set_tensor(self._input, tensor)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]


def dequantised(stored: Array, end: End) -> Floats:
    if not end.scale:
        return stored.astype(np.float32, copy=False)
    values = stored.astype(np.float32)
    values -= end.zero
    values *= end.scale
    return values
