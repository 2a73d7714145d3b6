"""The tensors, operators and metadata of a .tflite file. The numbers are those of fields in LiteRT's schema."""

import ast
import io
import json
import math
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from detsdk.errors import ModelFileError, UnsupportedModelError
from detsdk.formats.flatbuffer import DAMAGE, Flatbuffer
from detsdk.spec import METADATA_KEY

CONV_2D, DEPTHWISE_CONV_2D, DEQUANTIZE, FULLY_CONNECTED, QUANTIZE, BATCH_MATMUL = 3, 4, 6, 9, 114, 126
OPERATOR_CODES, SUBGRAPHS, SIGNATURES = 1, 2, 7  # of Model
TENSORS, INPUTS, OUTPUTS, OPERATORS = range(4)  # of SubGraph
OPTIONS, CUSTOM_OPTIONS = 4, 5  # of Operator
SHAPE, _BUFFER = 0, 2  # of Tensor
DATA = 0  # of Buffer
CONCATENATION, PAD, ARG_MAX = 2, 34, 56
DETECTION_OPERATOR = "TFLite_Detection_PostProcess"
"""The one custom operator that LiteRT has built in."""
GOOGLE_ENTRY, MEDIAPIPE_ENTRY = "TFLITE_METADATA", "DETECTOR_METADATA"
"""Google's entry in a model's metadata, and MediaPipe's within that."""
_PADDING, STRIDE_W, _STRIDE_H, _DILATION_W, _DILATION_H = 0, 1, 2, 4, 5  # of Conv2DOptions
_SAME, _CUSTOM = 0, 32  # values of Padding and of BuiltinOperator
_DTYPES = {0: "float32", 1: "float16", 2: "int32", 3: "uint8", 4: "int64", 7: "int16", 9: "int8"}
_MOST_TABLES, _MOST_AXES, _MOST_OPERANDS, _LONGEST_NAME = 100_000, 16, 1024, 1 << 16
_MOST_VALUES = 1 << 33  # in all tensors together; YOLOv5x6 at 1280x1280 has a tenth of that
_MOST_METADATA_BYTES = 2_000_000


class StoredTensor(NamedTuple):
    """A tensor of a .tflite file. `table` is its position in the FlatBuffer."""

    table: int
    shape: tuple[int, ...]
    dtype: str | None
    is_constant: bool


class StoredOperator(NamedTuple):
    """An operator of a .tflite file. `code` is its builtin kind, and its operands are indices of tensors."""

    table: int
    code: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class ConvolutionWindow(NamedTuple):
    """How a convolution moves over its input. Each pair is the height, then the width."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads_same: bool


@dataclass(frozen=True)
class TensorInfo:
    """The name, shape and quantisation of an input or an output."""

    index: int
    name: str
    shape: tuple[int | None, ...]
    """None marks an axis that the file leaves free."""
    dtype: str | None
    scale: float
    """0 if it is not quantised."""
    zero: int


class LitertModel:
    """The first subgraph, which is the one that runs. Damage raises one of DAMAGE."""

    def __init__(self, data: bytes) -> None:
        if data[4:8] != b"TFL3":
            raise ValueError("it does not start as one")
        self.data, self.flat = data, Flatbuffer(data)
        flat = self.flat
        self.subgraph = self._tables(flat.root, SUBGRAPHS)[0]
        self.buffers = self._tables(flat.root, 4)
        self.tensors = list(map(self._tensor, self._tables(self.subgraph, TENSORS)))
        # A code stands in a byte, or in a later and wider field.
        kinds = self._tables(flat.root, OPERATOR_CODES)
        codes = [max(flat.number(kind, 0, "b"), flat.number(kind, 3, "<i")) for kind in kinds]
        customs = [self._name(kind, 1) for kind, code in zip(kinds, codes, strict=True) if code == _CUSTOM]
        self.missing_operator = next((name for name in customs if name != DETECTION_OPERATOR), None)
        self.operators = [
            StoredOperator(
                table, codes[flat.number(table, 0, "<I")], self._indices(table, 1), self._indices(table, 2)
            )
            for table in self._tables(self.subgraph, OPERATORS)
        ]
        self.inputs, self.outputs = (
            list(map(self._tensor_info, self._indices(self.subgraph, side))) for side in (INPUTS, OUTPUTS)
        )
        entries = {self._name(entry, 0): entry for entry in self._tables(flat.root, 6)[:_MOST_OPERANDS]}
        self._entries, self.is_ours = entries, METADATA_KEY in entries
        self._is_mediapipes = MEDIAPIPE_ENTRY.encode() in self.entry(GOOGLE_ENTRY)
        self.metadata = (
            {METADATA_KEY: self.entry(METADATA_KEY).decode()} if self.is_ours else _appended_metadata(data)
        )

    def entry(self, name: str) -> bytes:
        """Read one entry of the model's metadata, which is empty if it is absent."""
        if name not in self._entries:
            return b""
        buffer = self.buffers[self.flat.number(self._entries[name], 1, "<I")]
        return self.flat.numbers(buffer, DATA, "u1").tobytes()

    def buffer_of(self, tensor: int) -> int:
        """Give the position of the table that holds a tensor's data."""
        return self.buffers[self.flat.number(self.tensors[tensor].table, _BUFFER, "<I")]

    def readers_of(self, tensor: int) -> list[StoredOperator]:
        """List the operators that read a tensor."""
        return [operator for operator in self.operators if tensor in operator.inputs]

    @cached_property
    def detection_operator(self) -> StoredOperator | None:
        """The operator that decodes the boxes and runs NMS, if the model has one."""
        if self.missing_operator is not None:
            return None
        return next((item for item in self.operators if item.code == _CUSTOM), None)

    @cached_property
    def listed_outputs(self) -> tuple[int, ...]:
        """Where that operator's boxes, class ids, scores and count are among `outputs`. Empty unless all are.

        TensorFlow 1 keeps that order, and TensorFlow 2 shuffles it.
        """
        places = {output.index: place for place, output in enumerate(self.outputs)}
        for operator in reversed(self.operators):
            if operator.code in (QUANTIZE, DEQUANTIZE) and operator.outputs and operator.outputs[0] in places:
                places |= dict.fromkeys(operator.inputs, places[operator.outputs[0]])
        made = self.detection_operator.outputs if self.detection_operator else ()
        return tuple(places[index] for index in made) if len(made) == 4 and places.keys() >= {*made} else ()

    @property
    def is_googles_detector(self) -> bool:
        """True if it ends with that operator, or leaves its decoding to MediaPipe."""
        return bool(self.listed_outputs) or self._is_mediapipes

    def window_of(self, convolution: StoredOperator) -> ConvolutionWindow:
        """Read the settings of a CONV_2D or a DEPTHWISE_CONV_2D."""
        flat, options = self.flat, self.flat.child(convolution.table, OPTIONS)
        later = (
            convolution.code == DEPTHWISE_CONV_2D
        )  # whose options have one more field before the dilations
        return ConvolutionWindow(
            self.tensors[convolution.inputs[1]].shape[1:3],
            tuple(flat.number(options, field, "<i") for field in (_STRIDE_H, STRIDE_W)),
            tuple(flat.number(options, field + later, "<i", 1) for field in (_DILATION_H, _DILATION_W)),
            flat.number(options, _PADDING, "b") == _SAME,
        )

    def _tensor_info(self, index: int) -> TensorInfo:
        """Read the name, the free axes and the quantisation of an input or an output."""
        flat, tensor = self.flat, self.tensors[index]
        stated = flat.numbers(tensor.table, 7, "<i4")[: _MOST_AXES + 1].tolist() or tensor.shape
        shape = tuple(side if free > 0 else None for side, free in zip(tensor.shape, stated, strict=True))
        grid = flat.child(tensor.table, 4)
        scales, zeros = flat.numbers(grid, 2, "<f4"), flat.numbers(grid, 3, "<i8")
        scale, zero = (
            (float(scales[0]), int(zeros[0])) if len(scales) == 1 and "int" in str(tensor.dtype) else (0.0, 0)
        )
        if index < 0 or not 0 <= scale < 1e30 or abs(zero) > 1 << 16:
            raise ValueError("an input or an output is absent, or has an impossible scale")
        return TensorInfo(index, self._name(tensor.table, 3), shape, tensor.dtype, scale, zero)

    @cached_property
    def precision(self) -> str:
        """The precision in which the kernels are stored."""
        stored = {tensor.dtype for tensor in self.tensors if tensor.is_constant and len(tensor.shape) == 4}
        return "int8" if stored & {"int8", "uint8"} else "fp16" if "float16" in stored else "fp32"

    def _tensor(self, table: int) -> StoredTensor:
        """Read a tensor's shape and type, and whether it holds data."""
        shape = self.flat.numbers(table, SHAPE, "<i4")
        if len(shape) > _MOST_AXES or min(sides := tuple(shape.tolist()), default=0) < 0:
            raise ValueError("a tensor has an impossible shape")
        held = self.flat.numbers(self.buffers[self.flat.number(table, _BUFFER, "<I")], DATA, "u1")
        return StoredTensor(table, sides, _DTYPES.get(self.flat.number(table, 1, "b")), len(held) > 0)

    def _tables(self, table: int, field: int) -> list[int]:
        """List a vector's tables, refusing an absurd number of them."""
        if len(self.flat.numbers(table, field, "<u4")) > _MOST_TABLES:
            raise ValueError(f"it lists over {_MOST_TABLES} tensors or operators")
        return self.flat.tables(table, field)

    def _indices(self, table: int, field: int) -> tuple[int, ...]:
        """Read a vector of indices of tensors, in which -1 stands for an input that is left out."""
        vector = self.flat.numbers(table, field, "<i4")
        indices = tuple(vector[:_MOST_OPERANDS].tolist())
        if len(indices) < len(vector) or not all(-1 <= index < len(self.tensors) for index in indices):
            raise ValueError("it refers to a tensor that it does not hold")
        return indices

    def _name(self, table: int, field: int) -> str:
        """Read a string field that may be overlong or not UTF-8."""
        return self.flat.numbers(table, field, "u1")[:_LONGEST_NAME].tobytes().decode(errors="replace")


def read_litert(path: Path) -> LitertModel:
    """Read a .tflite file, or raise if it is damaged or too large."""
    try:
        model = LitertModel(path.read_bytes())
    except DAMAGE as error:
        raise ModelFileError(f"{path} is truncated, damaged or not a LiteRT model. Copy it again.") from error
    if sum(math.prod(tensor.shape) for tensor in model.tensors) > _MOST_VALUES:
        raise UnsupportedModelError(
            f"The tensors of {path.name} are over the limit of {_MOST_VALUES:,} values. If it is not damaged, "
            "export it for a smaller canvas."
        )
    return model


def _appended_metadata(data: bytes) -> dict[str, str]:
    """Read the zip archive that YOLOv5 and Ultralytics append, which holds JSON or a Python literal."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist()[:8]:
                if "meta" in name.lower() and archive.getinfo(name).compress_type in (
                    zipfile.ZIP_STORED,
                    zipfile.ZIP_DEFLATED,
                ):
                    with archive.open(name) as entry:
                        text = entry.read(_MOST_METADATA_BYTES).decode()
                    stored = json.loads(text) if name.endswith(".json") else ast.literal_eval(text)
                    return {str(key): repr(value) for key, value in dict(stored).items()}
    except zipfile.BadZipFile:
        if zipfile.is_zipfile(io.BytesIO(data)):
            raise ValueError("its metadata is damaged") from None
    except (zlib.error, EOFError, SyntaxError, TypeError, RuntimeError, MemoryError) as error:
        raise ValueError("its metadata is damaged") from error
    return {}
