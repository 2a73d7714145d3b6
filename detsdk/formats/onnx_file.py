"""Reads an ONNX file, for its spec and for the facts that its runtime does not report."""

from pathlib import Path

from google.protobuf.message import DecodeError

from detsdk.errors import ModelFileError
from detsdk.formats.spec_file import with_its_spec
from detsdk.graph.proto import messages
from detsdk.spec import ModelSpec

_QUANTISED = {"DequantizeLinear", "QLinearConv", "ConvInteger"}


def read(path: Path) -> tuple[messages.ModelProto, ModelSpec | None]:
    return with_its_spec(_model(path))


def stored_precision(path: Path) -> str:
    return precision_of(_model(path))


def precision_of(model: messages.ModelProto) -> str:
    graph = model.graph
    if any(node.op_type in _QUANTISED for node in graph.node):
        return "int8"
    return "fp16" if any(tensor.data_type == tensor.FLOAT16 for tensor in graph.initializer) else "fp32"


def external_files(path: Path) -> set[Path]:
    """The files beside it that hold its weights."""
    graph = _model(path).graph
    tensors = [*graph.initializer, *(item.t for node in graph.node for item in node.attribute)]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    locations = {Path(entry.value) for entry in entries if entry.key == "location"}
    # The runtime reads no others, so a model cannot have someone's private file copied along with it.
    return {
        path.parent / item
        for item in locations
        if not item.is_absolute() and ".." not in item.parts and (path.parent / item).is_file()
    }


def _model(path: Path) -> messages.ModelProto:
    try:
        return messages.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise ModelFileError(f"{path} is truncated, damaged or not ONNX. Copy or export it again.") from error
