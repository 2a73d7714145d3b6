"""Brings every kind of source to the one graph that all targets start from.

That graph is float32, takes RGB / 255 as `images`, and ends at the head convolutions. For the stock
models it holds only Conv, ConvTranspose, MaxPool, Resize by a factor, Concat, Add, Mul, activations,
Slice on channels, and Gather for channel shuffles.
"""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxscript.optimizer
from onnx_ir.passes import common as passes
from onnxscript.rewriter.rules.common import fuse_batchnorm_into_conv_rule

from detsdk.arrays import Size
from detsdk.backends.base import RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.detector import Detector
from detsdk.errors import DetsdkError, ExportError
from detsdk.export import graph as graphs
from detsdk.export.heads import anchors_in_graph, cut_at_heads
from detsdk.export.rewrites.floats import widen_to_float32
from detsdk.export.rewrites.focus import fold_focus_slices
from detsdk.export.rewrites.pixels import reverse_input_channels
from detsdk.export.rewrites.plain_forms import hard_swish_as_product, resize_by_scales, splits_to_slices
from detsdk.export.rewrites.shuffle import shuffles_to_gathers
from detsdk.formats.onnx_builder import INPUT_NAME, IR_VERSION, OPSET
from detsdk.identify import Given, adopt
from detsdk.spec import DEFAULT_LONG_SIDE, ModelSpec, head_names

# Modules of detsdk.formats that have a `read_graph(path)`.
_READERS = {".pt": "checkpoint", ".prototxt": "caffe", ".tnnproto": "tnn"}
_FOLD_LIMIT = 1 << 26


@dataclass(frozen=True)
class Source:
    graph: ir.Model
    spec: ModelSpec
    """Its size is None unless the graph is bound to one."""


def read_source(detector: Detector) -> Source:
    spec = detector.spec
    if spec.family != "yolov5":
        raise ExportError(
            "detsdk runs YOLOv8 and YOLO11 files but cannot export them. Use `yolo export` with "
            "format=onnx, ncnn or mnn, and load its result."
        )
    proto = _read(detector.path)
    if detector.backend.input.channels_last or spec.pixel_max != 1:
        raise ExportError(
            "The model does not take planar pixels / 255. Export from the .pt checkpoint instead."
        )
    planes = replace(
        spec,
        layout="planes",
        activation="logits",
        outputs=head_names(spec.strides),
        channel_order="rgb",
        precision="fp32",
        sha256=None,
        checksum=None,
        check=None,
    )
    if detector.path.suffix.lower() == ".pt":  # built in this form
        return Source(ir.from_proto(proto), planes)

    canvas = spec.size or (DEFAULT_LONG_SIDE, DEFAULT_LONG_SIDE)
    batch = detector.backend.input.shape[0] or 1  # its reshapes may hold that, until they are cut off
    model = _simplified(proto, canvas, batch)
    if spec.layout == "decoded":
        planes = replace(planes, anchors=anchors_in_graph(model, spec, canvas))
    cut_at_heads(model, spec, canvas)
    for rewrite in (
        fold_focus_slices,
        resize_by_scales,
        splits_to_slices,
        hard_swish_as_product,
        shuffles_to_gathers,
    ):
        rewrite(model)
        graphs.set_size(model, canvas, batch)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    if spec.channel_order == "bgr":
        reverse_input_channels(model)
    model.graph.inputs[0].name = INPUT_NAME
    graphs.tidy(model)
    if fault := planes.fault():
        raise ExportError(f"The graph does not decode as YOLOv5 does: {fault}. Export from the .pt instead.")
    size = None if _takes_any_size(model, planes) else canvas
    graphs.set_size(model, size)
    return Source(model, replace(planes, size=size))


def _read(path: Path) -> onnx.ModelProto:
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return onnx.load(path, format="protobuf")
    if suffix not in _READERS:
        raise ExportError(
            f"{path.name} cannot be a source. Export from the file that it was made from: "
            f".onnx {' '.join(_READERS)}"
        )
    return importlib.import_module(f"detsdk.formats.{_READERS[suffix]}").read_graph(path)


def _simplified(proto: onnx.ModelProto, canvas: Size, batch: int) -> ir.Model:
    """At one size, with everything that does not depend on the pixels computed."""
    opset = next((item.version for item in proto.opset_import if item.domain in ("", "ai.onnx")), OPSET)
    try:
        if opset < OPSET:
            proto = onnx.version_converter.convert_version(proto, OPSET)
        model = ir.from_proto(proto)
        model.ir_version = max(model.ir_version, IR_VERSION)
        passes.RemoveInitializersFromInputsPass()(model)
        widen_to_float32(model)
        graphs.set_size(model, canvas, batch)
        onnxscript.optimizer.optimize(model, 4, input_size_limit=_FOLD_LIMIT, output_size_limit=_FOLD_LIMIT)
        graphs.apply_rules(model, fuse_batchnorm_into_conv_rule)
    except (RuntimeError, ValueError) as error:
        raise ExportError(f"The graph cannot be simplified: {error}. Export from the .pt instead.") from error
    passes.ClearMetadataAndDocStringPass()(model)  # exporters leave their machine's paths there
    graphs.set_size(model, canvas, batch)
    return model


def _takes_any_size(model: ir.Model, spec: ModelSpec) -> bool:
    # A Reshape that is left holds the size that it was simplified at, and might go wrong without failing.
    if any(node.op_type == "Reshape" for node in model.graph):
        return False
    freed = graphs.copy_of(model)
    graphs.set_size(freed, None)
    try:
        backend = OrtBackend(graphs.to_proto(freed).SerializeToString(), RunOptions(threads=1))
        adopt(replace(spec, size=None), backend, Given())
    except DetsdkError:
        return False
    return True
