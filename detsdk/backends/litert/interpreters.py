"""Runs the bytes of a model on LiteRT's interpreters, each of which serves one thread and one shape at a time."""

import math
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from detsdk.arrays import Array
from detsdk.backends.quiet import native_stderr_captured
from detsdk.errors import InferenceError
from detsdk.extras import require
from detsdk.formats.flatbuffer import DAMAGE
from detsdk.formats.litert.joins import with_joins_by_rows

litert = require("ai_edge_litert", "litert")
_interpreters = require("ai_edge_litert.interpreter", "litert")
Interpreter = _interpreters.Interpreter
_NO_DELEGATE = _interpreters.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES

USUAL_SHAPES = 2
"""How many shapes of input are always kept ready: landscape and portrait."""
# A change of shape takes a third of a small model's run, so more are kept for a folder of photographs. Each holds a
# copy of the weights, and some 50 bytes a pixel. These limits allow YOLO11n at int8 about ten canvases, in 200 MB.
_MOST_IDLE_WEIGHTS, _MOST_IDLE_PIXELS = 32_000_000, 3_000_000
_RUNS_FOR_AN_INTERPRETER = 6  # with its fresh memory, a new one takes about as long as so many changes
_announced = threading.Event()


class _SizedInterpreter:
    """One interpreter, and the shape that it is ready for."""

    def __init__(self, data: bytes, threads: int, is_resizable: bool = True) -> None:
        self.is_resizable = is_resizable
        self.interpreter: Any = Interpreter(model_content=data, num_threads=threads)
        self.input = self.interpreter.get_input_details()[0]["index"]
        self.outputs = [output["index"] for output in self.interpreter.get_output_details()]

    def resize(self, shape: tuple[int, ...]) -> None:
        """Allocate the tensors for an input of this shape."""
        self.shape = shape
        self.interpreter.resize_tensor_input(self.input, shape)
        # Once in a process, LiteRT announces its CPU delegate.
        with nullcontext() if _announced.is_set() else native_stderr_captured():
            self.interpreter.allocate_tensors()
        _announced.set()

    def fetch(self, index: int | str) -> Array:
        """Copy an output. A view would not do: the interpreter refuses to run while one lives, as in a profiler."""
        return self.interpreter.get_tensor(int(index))


def tensor_shapes(data: bytes, shape: tuple[int, ...]) -> dict[int, tuple[int, ...]]:
    """Work out every tensor's shape for an input of `shape`, without the delegate, which keeps them to itself."""
    plain = Interpreter(model_content=data, experimental_op_resolver_type=_NO_DELEGATE)
    plain.resize_tensor_input(plain.get_input_details()[0]["index"], shape)
    plain.allocate_tensors()
    return {tensor["index"]: tuple(tensor["shape"].tolist()) for tensor in plain.get_tensor_details()}


class InterpreterPool:
    """Runs one model for any number of threads and shapes, reusing the interpreters that are idle."""

    def __init__(
        self, data: bytes, threads: int, takes_pairs: bool = False, *, joins_rows: bool = False
    ) -> None:
        """Set `takes_pairs` for a model from `with_paired_pixels`. Callers still give it plain pixels.

        With `joins_rows`, the first shape, which is a video's only one, runs `with_joins_by_rows`. Such an interpreter
        cannot be resized, and a new one takes several times as long as that, so further shapes do without.
        """
        self.data, self.threads, self.takes_pairs, self._joins_rows = data, threads, takes_pairs, joins_rows
        self._idle: list[_SizedInterpreter] = []
        self._lock = threading.Lock()  # for taking from it; appending needs none
        self._runs: Counter[tuple[int, ...]] = Counter()

    def run(self, tensor: Array) -> list[Array]:
        """Give all outputs as they are stored, in the model's order."""
        return self.run_and_read(tensor, None)

    def run_and_read(
        self, tensor: Array, read: Callable[[Callable[[str], Array]], list[Any]] | None
    ) -> list[Any]:
        """Run the model, and return what `read` makes of a function that fetches an output by its index."""
        try:
            fed = tensor.reshape(*tensor.shape[:2], -1, 2 * tensor.shape[3]) if self.takes_pairs else tensor
            ready = self._take(fed.shape)
            ready.interpreter.set_tensor(ready.input, fed)
            ready.interpreter.invoke()
            results = read(ready.fetch) if read else list(map(ready.interpreter.get_tensor, ready.outputs))
        except (
            RuntimeError,
            ValueError,
        ) as error:  # and the interpreter, which may be half resized, is dropped
            raise InferenceError(
                f"LiteRT failed on the shape {tensor.shape}: {str(error).strip()}"
            ) from error
        self._idle.append(ready)
        return results

    def _take(self, shape: tuple[int, ...]) -> _SizedInterpreter:
        """Take the idle interpreter that last ran this shape. Failing that, make one or resize another."""
        with self._lock:
            self._runs[shape] += 1
            for ready in self._idle:
                if ready.shape == shape:
                    self._idle.remove(ready)
                    return ready
            is_only_shape = len(self._runs) == 1
            spare = None if self._has_room_for(shape) else self._take_spare(shape)
        if self._joins_rows and is_only_shape:
            with suppress(RuntimeError, *DAMAGE):  # the file as it is will then run, or name its fault
                joined = with_joins_by_rows(self.data, tensor_shapes(self.data, shape))
                ready = _SizedInterpreter(joined, self.threads, is_resizable=False)
                ready.resize(shape)
                return ready
        ready = spare if spare and spare.is_resizable else _SizedInterpreter(self.data, self.threads)
        ready.resize(shape)
        return ready

    def _take_spare(self, shape: tuple[int, ...]) -> _SizedInterpreter:
        """Free an interpreter for `shape`. Rare shapes take turns at one, and a frequent one ousts the longest idle."""
        is_rare = self._runs[shape] < _RUNS_FOR_AN_INTERPRETER
        spare = min(self._idle, key=lambda idle: self._runs[idle.shape]) if is_rare else self._idle[0]
        self._idle.remove(spare)
        return spare

    def _has_room_for(self, shape: tuple[int, ...]) -> bool:
        """True if `shape` may have an interpreter of its own. Beyond the usual ones, it must keep coming."""
        shapes = [shape, *(ready.shape for ready in self._idle)]
        pixels = sum(math.prod(each[:3]) for each in shapes) * (1 + self.takes_pairs)
        fits = len(shapes) * len(self.data) <= _MOST_IDLE_WEIGHTS and pixels <= _MOST_IDLE_PIXELS
        return len(shapes) <= USUAL_SHAPES or (fits and self._runs[shape] >= _RUNS_FOR_AN_INTERPRETER)
