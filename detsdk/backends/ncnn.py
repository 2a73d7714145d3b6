"""ncnn, which reports failure by return code when it reports it at all."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detsdk.arrays import Array
from detsdk.backends import weights_of
from detsdk.backends.base import Backend, InputInfo, RunOptions, Runtime, check_precision
from detsdk.errors import DeviceError, InferenceError, ModelFileError, UnsupportedModelError
from detsdk.extras import require
from detsdk.formats.metadata import read_side_file, stated_size
from detsdk.formats.ncnn_param import read_param
from detsdk.formats.ncnn_shapes import baked_size

ncnn = require("ncnn", "ncnn")

_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_SOFTWARE_GPU = 3


def load(path: Path, options: RunOptions) -> Backend:
    return NcnnBackend(path, options)


class NcnnBackend(Backend):
    def __init__(self, path: Path, options: RunOptions) -> None:
        check_precision(options, "ncnn", ("fp32", "bf16"))
        param = read_param(path)
        for layer in param.layers:
            if ncnn.layer_to_index(layer.kind) < 0:
                raise UnsupportedModelError(
                    f"Layer {layer.name} of {path.name} is a {layer.kind}, which stock ncnn lacks. "
                    "Export the source model with `detsdk export MODEL --to ncnn`."
                )
        self.metadata = param.metadata | read_side_file(path)
        width, height = baked_size(param, stated_size(self.metadata)) or (None, None)
        self._net = _new_net(options)
        if self._net.load_param_mem(param.text()) != 0:
            raise ModelFileError(f"ncnn cannot load {path}: it is damaged. Copy or convert it again.")
        weights = _Weights(weights_of(path).read_bytes())
        if self._net.load_model(weights) != 0 or weights.unread:
            raise ModelFileError(
                f"{weights_of(path).name} is truncated or does not match {path.name}. "
                "Copy both files of one model again."
            )
        self._input_name = param.input_layer.outputs[0]
        # A layer that works in place would write into the caller's array.
        self._borrows_input = all(
            layer.kind == "Convolution" for layer in param.layers if self._input_name in layer.inputs
        )
        self.input = InputInfo((1, 3, height, width), np.dtype(np.float32))
        self.output_names = param.output_names
        self.runtime = Runtime("ncnn", ncnn.__version__, options.device, options.threads, options.precision)

    def _run(self, tensor: Array, names: Sequence[str]) -> list[Array]:
        net = self._net  # held, in case another thread closes the model
        planes = tensor[0]  # held too: a Mat borrows memory without keeping it alive
        image = ncnn.Mat(planes) if self._borrows_input else ncnn.Mat(planes).clone()
        results = []
        with net.create_extractor() as extractor:  # a reused one would return the previous result
            code = extractor.input(self._input_name, image)
            for name in names:
                if code == 0:
                    code, output = extractor.extract(name)
                if code != 0 or output.empty():
                    raise InferenceError(f"ncnn failed on the shape {tensor.shape} with error code {code}.")
                results.append(np.asarray(output)[None])
        return results

    def _release(self) -> None:
        del self._net


def _new_net(options: RunOptions) -> Any:
    """Options only count if they are set before loading."""
    net = ncnn.Net()
    net.opt.num_threads = options.threads
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = options.precision == "bf16"
    net.opt.use_vulkan_compute = options.device != "cpu"
    if options.device != "cpu":
        net.set_vulkan_device(_vulkan_index(options.device))
    return net


def _vulkan_index(device: str) -> int:
    kind, _, number = device.partition(":")
    if kind != "vulkan" or (number and not number.isdecimal()):
        raise DeviceError(f"ncnn has no device {device!r}. Choose cpu, vulkan or vulkan:N.")
    count = ncnn.get_gpu_count() if hasattr(ncnn, "get_gpu_count") else 0
    gpus = [index for index in range(count) if ncnn.get_gpu_info(index).type() != _SOFTWARE_GPU]
    if not gpus or (number and int(number) not in gpus):
        raise DeviceError(
            f"ncnn finds no GPU for the device {device!r}, so the CPU would run instead. "
            "Install a Vulkan driver, or use device='cpu'."
        )
    return int(number) if number else gpus[0]


class _Weights(ncnn.DataReader):  # type: ignore[name-defined,misc]
    """Feeds ncnn and counts, because ncnn itself accepts another model's weights."""

    def __init__(self, data: bytes) -> None:
        super().__init__()
        self._data = data
        self.unread = len(data)

    def read(self, destination: object, size: int) -> int:
        start = len(self._data) - self.unread
        chunk = self._data[start : start + size]
        ctypes.memmove(_capsule_address(destination, None), chunk, len(chunk))
        self.unread -= len(chunk)
        return len(chunk)
