"""Runs a .tflite file on LiteRT, formerly TensorFlow Lite, on its CPU delegate or on a GPU."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from detsdk.arrays import Array
from detsdk.backends.base import (
    CLOSED,
    Backend,
    InputInfo,
    RunOptions,
    Runtime,
    SparseRequest,
    SparseRun,
    check_precision,
    distinct_names,
)
from detsdk.backends.litert.crash_check import check_in_subprocess
from detsdk.backends.litert.gpu import GpuModel
from detsdk.backends.litert.interpreters import Interpreter, InterpreterPool, litert
from detsdk.backends.litert.sparse import open_sparse
from detsdk.backends.sparse.cells import Quantisation
from detsdk.errors import DeviceError, InferenceError, ModelFileError, UnsupportedModelError
from detsdk.formats.flatbuffer import DAMAGE
from detsdk.formats.litert.editing import with_delegated_attention
from detsdk.formats.litert.model import LitertModel, TensorInfo, read_litert
from detsdk.formats.litert.stem import with_paired_pixels, with_reversed_channels
from detsdk.formats.metadata import read_side_file
from detsdk.formats.model_file import ModelFile

_FLOATS, _INTEGERS = ("float32", "float16"), ("uint8", "int8", "int16")
_CHECKED_SIDES = (128, 256)  # at which a model of free size is first run, in a child process


def load(file: ModelFile, options: RunOptions) -> Backend:
    """Load a .tflite file."""
    return LitertBackend(file.path, options)


class LitertBackend(Backend):
    """A model on LiteRT. It gives real values, and takes them too, unless its input is quantised as pixels are."""

    def __init__(self, path: Path, options: RunOptions) -> None:
        if options.device not in ("cpu", "gpu"):
            raise DeviceError(f"LiteRT has no device {options.device!r}. Choose cpu or gpu.")
        on_gpu = options.device == "gpu"
        check_precision(
            options, f"LiteRT's {options.device.upper()}", ("fp32", "fp16") if on_gpu else ("fp32",)
        )
        self._model = model = read_litert(path)
        image = _image_input(model, path.name)
        # Apps keep several models in one folder, and Ultralytics' side file is never about one of Google's.
        self.metadata = ({} if model.is_googles_detector else read_side_file(path)) | model.metadata
        takes_bytes = image.dtype in ("uint8", "int8") and image.zero == np.iinfo(image.dtype).min
        takes_bytes &= math.isclose(image.scale, 1 / 255, rel_tol=1e-3)
        # Google's detectors take a picture's bytes as they are, whatever real values those stand for.
        is_googles = model.is_googles_detector and image.dtype in ("uint8", "int8")
        takes_bytes |= is_googles
        self.input = InputInfo(
            (image.shape[0] or 1, *image.shape[1:]),
            np.dtype(np.uint8 if takes_bytes else np.float32 if image.scale else image.dtype),
            channel_order="rgb" if is_googles else None,
            quantised=takes_bytes,
        )
        self._quantise = partial(_quantised, image, np.dtype(str(image.dtype)))
        self.output_names = distinct_names([(output.name, output.index) for output in model.outputs])
        self.runtime = Runtime(
            "litert", litert.__version__, options.device, options.threads, options.precision
        )

        shapes = [
            [side or free for side in self.input.shape]
            for free in _CHECKED_SIDES[: 1 + (None in self.input.shape)]
        ]
        paired = for_bgr = None
        if model.is_ours and not on_gpu:
            with suppress(*DAMAGE):  # which LiteRT will name
                self._model = model = with_delegated_attention(model)
                paired = with_paired_pixels(model)
                for_bgr = with_reversed_channels(model, paired or model.data)
        data = for_bgr or paired or model.data
        self.input = replace(self.input, reverses_channels=bool(for_bgr))
        check_in_subprocess(
            data, [[*shape[:2], shape[2] // 2, 6] if paired else shape for shape in shapes], path.name
        )
        try:
            Interpreter(model_content=data)
        except (ValueError, RuntimeError) as error:
            raise ModelFileError(
                f"LiteRT cannot load {path}: it is truncated, damaged or made for a newer LiteRT. {str(error).strip()}"
            ) from error
        self._engine: InterpreterPool | GpuModel | None = (
            GpuModel(model, options, tuple(shapes[0]))
            if on_gpu
            else InterpreterPool(data, options.threads, takes_pairs=bool(paired))
        )

    def stored_precision(self) -> str:
        """Judge the precision by the types of the kernels."""
        return self._model.precision

    def _open_sparse(self, request: SparseRequest) -> SparseRun | None:
        if not isinstance(self._engine, InterpreterPool) or not request.channels_last:
            return None
        outputs = dict(zip(self.output_names, self._model.outputs, strict=True))
        run, quantise = open_sparse(self._model, outputs, request, self._engine), self._quantise
        return (lambda tensor, cutoff: run(quantise(tensor), cutoff)) if run else None

    def _run(self, tensor: Array, names: Sequence[str]) -> list[Array]:
        if (engine := self._engine) is None:  # held, in case another thread closes the model
            raise InferenceError(CLOSED)
        stored, outputs = engine.run(self._quantise(tensor)), self._model.outputs
        positions = map(self.output_names.index, names)

        def real(at: int) -> Array:
            return Quantisation(outputs[at].scale, outputs[at].zero).real(stored[at])

        if not (listed := self._model.listed_outputs):
            return list(map(real, positions))
        count = round(real(listed[-1]).item())  # the rows after these are left over from earlier pictures
        return [real(at)[:, :count] if at in listed[:-1] else real(at) for at in positions]

    def _release(self) -> None:
        self._engine = None


def _quantised(image: TensorInfo, dtype: np.dtype, tensor: Array) -> Array:
    """Convert pixels or real values to what the input `image` stores, which is `dtype`."""
    if tensor.dtype == dtype:
        return tensor
    if tensor.dtype == np.uint8:
        return (tensor ^ 0x80).view(np.int8)
    limits = np.iinfo(dtype)
    return np.clip(np.rint(tensor / image.scale) + image.zero, limits.min, limits.max).astype(dtype)


def _image_input(model: LitertModel, name: str) -> TensorInfo:
    """Give the model's one image input, or raise if stock LiteRT cannot run the model on an image."""
    if model.missing_operator == "edgetpu-custom-op":
        raise UnsupportedModelError(
            f"{name} is compiled for Coral's Edge TPU (edgetpu-custom-op), which detsdk does not drive. "
            "Load the .tflite file that edgetpu_compiler was given."
        )
    if model.missing_operator is not None:
        raise UnsupportedModelError(
            f"{name} needs the custom operator {model.missing_operator!r}, which stock LiteRT lacks. "
            "Export the source model with `detsdk export MODEL --to litert`."
        )
    if len(model.inputs) != 1 or len(model.inputs[0].shape) != 4:
        found = ", ".join(f"{item.name} {item.shape}" for item in model.inputs)
        raise UnsupportedModelError(f"The model must take one image tensor, but it takes: {found}.")
    (image,) = model.inputs
    if image.dtype not in (_INTEGERS if image.scale else (*_FLOATS, "uint8")):
        raise UnsupportedModelError(
            f"The model takes {image.dtype} with no scale, so nothing says how to feed it."
        )
    return image
