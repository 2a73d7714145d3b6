"""MNN, through its Session API, which releases the GIL but checks almost nothing."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detsdk.arrays import Array
from detsdk.backends.base import (
    Backend,
    InputInfo,
    RunOptions,
    Runtime,
    check_precision,
    warn_unless_half_arithmetic,
)
from detsdk.backends.quiet import native_stdout_hidden
from detsdk.errors import DeviceError, InferenceError, ModelFileError, UnsupportedModelError
from detsdk.extras import require
from detsdk.formats import mnn_file
from detsdk.formats.model_file import ModelFile

with native_stdout_hidden():
    MNN = require("MNN", "mnn")


def load(file: ModelFile, options: RunOptions) -> Backend:
    return MnnBackend(file.path, options)


class MnnBackend(Backend):
    def __init__(self, path: Path, options: RunOptions) -> None:
        check_precision(options, "MNN", ("fp32", "fp16"))
        warn_unless_half_arithmetic(options, "MNN")
        if options.device != "cpu":
            raise DeviceError(
                f"detsdk runs MNN on the CPU only, not on {options.device!r}. Use device='cpu'."
            )
        self._path = path
        self.metadata = mnn_file.read_metadata(path)
        try:
            with native_stdout_hidden():
                self._net = MNN.Interpreter(os.fspath(path))
                # "high" keeps ARM CPUs from dropping to float16 unasked.
                precision = "low" if options.precision == "fp16" else "high"
                self._session = self._net.createSession(
                    {"numThread": options.threads, "precision": precision}
                )
                inputs = self._net.getSessionInputAll(self._session)
                self.output_names = tuple(self._net.getSessionOutputAll(self._session))
        except Exception as error:  # MNN raises bare Exceptions
            raise ModelFileError(
                f"MNN cannot load {path}: it is truncated or damaged. Copy it again."
            ) from error
        if len(inputs) != 1:
            raise UnsupportedModelError(f"The model must take one image tensor, but it takes {list(inputs)}.")
        (self._input,) = inputs.values()
        batch, *sides = (side if side > 0 else None for side in self._input.getShape() or (1,))
        dtype = np.uint8 if self._input.getDataType() == MNN.Halide_Type_Uint8 else np.float32
        self.input = InputInfo((batch or 1, *sides), np.dtype(dtype))
        self.runtime = Runtime("mnn", MNN.version(), "cpu", options.threads, options.precision)
        self._lock = threading.Lock()
        self._shape: tuple[int, ...] | None = None
        self._proven_shapes: set[tuple[int, ...]] = set()

    def stored_precision(self) -> str:
        return mnn_file.stored_precision(self._path)

    def _run(self, tensor: Array, names: Sequence[str]) -> list[Array]:
        with self._lock:
            if self._closed:
                raise InferenceError("The model has been closed. Load it again.")
            if tensor.shape in self._proven_shapes:
                return self._forward(tensor, names)
            with native_stdout_hidden():  # MNN explains a bad shape on stdout
                results = self._forward(tensor, names)
            self._proven_shapes.add(tensor.shape)
            return results

    def _forward(self, tensor: Array, names: Sequence[str]) -> list[Array]:
        if tensor.shape != self._shape:
            self._net.resizeTensor(self._input, tensor.shape)
            self._net.resizeSession(self._session)
            self._staging = _host_twin(self._input, tensor.shape)
            self._shape = tensor.shape
        np.copyto(self._staging.getNumpyData(), tensor)
        self._input.copyFrom(self._staging)
        if code := self._net.runSession(self._session):
            raise InferenceError(f"MNN failed on the shape {tensor.shape} with error code {code}.")
        return [self._read(name) for name in names]

    def _read(self, name: str) -> Array:
        output = self._net.getSessionOutput(self._session, name)
        host = _host_twin(output, output.getShape())
        output.copyToHostTensor(host)  # undoes MNN's channel packing
        return host.getNumpyData().copy()  # the view does not keep `host` alive

    def _release(self) -> None:
        with self._lock:
            self._staging = self._input = self._session = self._net = None


def _host_twin(tensor: Any, shape: tuple[int, ...]) -> Any:
    channels_last = tensor.getDimensionType() == MNN.Tensor_DimensionType_Tensorflow
    order = MNN.Tensor_DimensionType_Tensorflow if channels_last else MNN.Tensor_DimensionType_Caffe
    return MNN.Tensor(shape, tensor.getDataType(), order)
