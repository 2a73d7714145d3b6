"""Restates a graph in the stock Caffe 1.0 layers that NNIE runs. Every step keeps the function exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir

from detsdk.arrays import Array
from detsdk.errors import ExportError
from detsdk.export.graph import attribute, constant, constant_input, static_shape, unsupported
from detsdk.formats.caffe.net import Layer, Net, Shape
from detsdk.formats.caffe.settings import Window

_SHORT_NAMES = {"Convolution": "conv", "Deconvolution": "deconv", "Pooling": "pool"}


@dataclass(frozen=True)
class Lowered:
    net: Net
    origins: dict[str, str]
    """For each layer, the node that it came from."""


@dataclass(frozen=True)
class _View:
    """A tensor as chosen channels of a blob, so that splits and shuffles need no layer of their own."""

    blob: str
    width: int
    """The blob's number of channels."""
    channels: tuple[int, ...]

    @classmethod
    def whole(cls, blob: str, width: int) -> "_View":
        return cls(blob, width, tuple(range(width)))

    @property
    def is_whole(self) -> bool:
        return self.channels == tuple(range(self.width))


def lower(model: ir.Model, name: str) -> Lowered:
    """`model` needs static shapes. Its outputs must be convolutions, whose layers and tops take their names."""
    return _Lowering(model, name).result


def _refuse(node: ir.Node, reason: str) -> ExportError:
    return unsupported(node, "NNIE", reason)


def _shape(value: ir.Value | None) -> Shape:
    return static_shape(value) or ()


def _window_settings(window: Window) -> dict[str, int]:
    settings = {}
    for stem, square_name, (height, width) in (
        ("kernel", "kernel_size", window.kernel),
        ("stride", "stride", window.stride),
        ("pad", "pad", window.pad),
    ):
        settings |= {square_name: height} if height == width else {f"{stem}_h": height, f"{stem}_w": width}
    return settings


def _window(node: ir.Node, kernel: Sequence[int]) -> Window:
    pads = attribute(node, "pads", [0] * 4)
    if attribute(node, "auto_pad", "NOTSET") not in ("NOTSET", "VALID") or pads[:2] != pads[2:]:
        raise _refuse(node, "needs stated padding that is equal on both sides")
    pairs = (kernel, attribute(node, "strides", [1, 1]), pads[:2], attribute(node, "dilations", [1, 1]))
    return Window(*((int(height), int(width)) for height, width in pairs))


def _stored(node: ir.Node, index: int) -> Array:
    value = constant_input(node, index)
    if value is None:
        raise _refuse(node, "needs its weights and settings to be constants")
    return value


class _Lowering:
    def __init__(self, model: ir.Model, name: str) -> None:
        source = model.graph.inputs[0]
        self.result = Lowered(Net(name, {str(source.name): _shape(source)}, []), {})
        self._views = {source: _View.whole(str(source.name), _shape(source)[1])}
        self._gathered: dict[_View, str] = {}
        for node in model.graph:
            if node.op_type not in self._RULES or node.domain:
                raise _refuse(node, "has no such layer")
            if len(_shape(node.outputs[0])) != 4 or len(node.outputs) > 1:
                raise _refuse(node, "needs one result of four axes and a known size")
            if node.outputs[0].is_graph_output() and (node.op_type != "Conv" or node.outputs[0].uses()):
                raise _refuse(node, "needs each output to be a convolution that nothing else reads")
            self._node = node
            made = self._RULES[node.op_type](self, node)
            width = _shape(node.outputs[0])[1]
            self._views[node.outputs[0]] = _View.whole(made, width) if isinstance(made, str) else made

    def _add(self, kind: str, bottoms: Sequence[str], *blobs: Array, name: str = "", **settings: Any) -> str:
        """Names are short and end in a number, so none is cut off or taken for a suffix such as `_cpu`."""
        layers = self.result.net.layers
        name = name or f"{_SHORT_NAMES.get(kind, kind.lower())}{len(layers) + 1}"
        layers.append(Layer.make(name, kind, bottoms, name, *blobs, **settings))
        self.result.origins[name] = str(self._node.name)
        return name

    def _add_convolution(
        self,
        bottom: str,
        window: Window,
        groups: int,
        *blobs: Array,
        transposed: bool = False,
        name: str = "",
    ) -> str:
        settings: dict[str, Any] = {
            key: value if key.endswith(("_h", "_w")) else [value]
            for key, value in _window_settings(window).items()
        }
        if window.dilation != (1, 1):
            settings["dilation"] = window.dilation[: len(set(window.dilation))]
        outputs = blobs[0].shape[1] * groups if transposed else len(blobs[0])
        settings |= {"num_output": outputs, "bias_term": len(blobs) > 1, "group": groups}
        kind = "Deconvolution" if transposed else "Convolution"
        return self._add(kind, [bottom], *blobs, name=name, convolution_param=settings)

    def _add_scale(self, bottom: str, gain: Any, offset: Any) -> str:
        ones = np.ones(_shape(self._node.outputs[0])[1])
        return self._add("Scale", [bottom], gain * ones, offset * ones, scale_param={"bias_term": True})

    def _in_place(self, blob: str) -> str:
        """Let the last layer overwrite `blob`, its input, which is the form that the chip fuses."""
        self.result.net.layers[-1].tops = [blob]
        return blob

    def _view(self, value: ir.Value | None) -> _View:
        if value not in self._views:
            raise _refuse(self._node, "cannot take a constant in that place")
        return self._views[value]

    def _blob(self, value: ir.Value | None) -> str:
        """A blob with exactly the channels of `value`, gathered if need be by a convolution of ones and zeros."""
        view = self._view(value)
        if view.is_whole:
            return view.blob
        if view not in self._gathered:
            picks = np.eye(view.width, dtype=np.float32)[list(view.channels), :, None, None]
            self._gathered[view] = self._add_convolution(view.blob, Window((1, 1)), 1, picks)
        return self._gathered[view]

    def _convolution(self, node: ir.Node) -> str:
        kernel, groups = _stored(node, 1), attribute(node, "group", 1)
        bias = [_stored(node, 2)] if len(node.inputs) > 2 and node.inputs[2] is not None else []
        view, window = self._view(node.inputs[0]), _window(node, kernel.shape[2:])
        if node.op_type == "ConvTranspose":
            if window.transposed(_shape(node.inputs[0])) != _shape(node.outputs[0])[2:]:
                raise _refuse(node, "has no output padding")
            blob = self._blob(node.inputs[0])
            return self._add_convolution(blob, window, groups, kernel, *bias, transposed=True)
        if groups == 1 and not view.is_whole:  # each weight moves to where its channel lies in the blob
            spread = np.zeros((len(kernel), view.width, *kernel.shape[2:]), np.float32)
            np.add.at(spread, (slice(None), list(view.channels)), kernel)
            blob, kernel = view.blob, spread
        else:
            blob = self._blob(node.inputs[0])
        name = str(node.outputs[0].name) if node.outputs[0].is_graph_output() else ""
        return self._add_convolution(blob, window, groups, kernel, *bias, name=name)

    def _max_pool(self, node: ir.Node) -> str:
        window, source = _window(node, attribute(node, "kernel_shape")), _shape(node.inputs[0])
        _, channels, *sides = _shape(node.outputs[0])
        extra = np.subtract(window.rounded_up(source), sides)
        if window.dilation != (1, 1) or extra.min() < 0:
            raise _refuse(node, "cannot pool with such a window")
        settings = {"pool": "MAX", **_window_settings(window)}
        blob = self._add("Pooling", [self._blob(node.inputs[0])], pooling_param=settings)
        if not extra.any():
            return blob
        # Caffe always rounds the size up. A kernel that keeps only its top left drops the last row or column,
        # whereas the piece that a Slice cuts off would become an output of the network.
        crop = np.zeros((channels, 1, *(extra + 1)), np.float32)
        crop[..., 0, 0] = 1
        return self._add_convolution(blob, Window((crop.shape[2], crop.shape[3])), channels, crop)

    def _upsample(self, node: ir.Node) -> str:
        before, after = _shape(node.inputs[0]), _shape(node.outputs[0])
        rule = [attribute(node, key) for key in ("coordinate_transformation_mode", "nearest_mode")]
        repeats = attribute(node, "mode", "nearest") == "nearest" and rule == ["asymmetric", "floor"]
        if not repeats or before[:2] != after[:2] or np.remainder(after, before).any():
            raise _refuse(node, "can only repeat each pixel a whole number of times")
        factors = (after[2] // before[2], after[3] // before[3])
        ones, blob = np.ones((before[1], 1, *factors)), self._blob(node.inputs[0])
        return self._add_convolution(blob, Window(factors, factors), before[1], ones, transposed=True)

    def _pick_channels(self, node: ir.Node) -> _View:
        view = self._view(node.inputs[0])
        if node.op_type == "Gather":
            axes, picked = [attribute(node, "axis", 0)], np.take(view.channels, _stored(node, 1), mode="wrap")
        else:
            given = constant_input(node, 3), constant_input(node, 4)
            axes, steps = (
                [fallback] if item is None else item.tolist() for fallback, item in enumerate(given)
            )
            picked = np.array(view.channels)[_stored(node, 1)[0] : _stored(node, 2)[0] : steps[0]]
        if axes not in ([1], [-3]):
            raise _refuse(node, "can only pick channels")
        return replace(view, channels=tuple(picked.tolist()))

    def _concat(self, node: ir.Node) -> str:
        parts = [self._blob(value) for value in node.inputs]
        return self._add("Concat", parts, concat_param={"axis": attribute(node, "axis") % 4})

    def _arithmetic(self, node: ir.Node) -> str:
        result = _shape(node.outputs[0])
        for x, other in (node.inputs, node.inputs[::-1]):
            operand = constant(other)
            if operand is not None and _shape(x) == result:
                terms = self._per_channel(operand)
                gain, offset = (terms, 0) if node.op_type == "Mul" else (1, terms)
                return self._add_scale(self._blob(x), gain, offset)
        if any(_shape(value) != result for value in node.inputs):
            raise _refuse(node, "cannot broadcast one feature map over another")
        operation = {"operation": "PROD" if node.op_type == "Mul" else "SUM"}
        return self._add("Eltwise", [self._blob(value) for value in node.inputs], eltwise_param=operation)

    def _per_channel(self, operand: Array) -> Array:
        if operand.size > 1 and operand.shape[-3:] != (operand.size, 1, 1):
            raise _refuse(self._node, "needs its constant to be one number for each channel")
        return np.broadcast_to(operand.ravel(), _shape(self._node.outputs[0])[1])

    def _batch_norm(self, node: ir.Node) -> str:
        gain, offset, mean, variance = (_stored(node, index) for index in range(1, 5))
        gain = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return self._add_scale(self._blob(node.inputs[0]), gain, offset - mean * gain)

    def _activation(self, node: ir.Node) -> str:
        x = node.inputs[0]
        assert x is not None
        blob = self._blob(x)
        if node.op_type == "PRelu":
            top = self._add("PReLU", [blob], self._per_channel(_stored(node, 1)))
        elif node.op_type == "LeakyRelu":
            top = self._add("ReLU", [blob], relu_param={"negative_slope": attribute(node, "alpha", 0.01)})
        else:
            top = self._add({"Relu": "ReLU", "Sigmoid": "Sigmoid", "Tanh": "TanH"}[node.op_type], [blob])
        # SiLU's product reads x too, and would square the sigmoid if that had overwritten it.
        maker = x.producer()
        is_private = len(x.uses()) == 1 and maker is not None and maker.op_type not in ("Slice", "Gather")
        return self._in_place(blob) if is_private else top

    def _clamp(self, node: ir.Node) -> str:
        """Caffe 1.0 has no Clip, but clip(y, 0, span) = span - relu(span - relu(y))."""
        if node.op_type == "HardSigmoid":
            gain, offset, low, high = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5), 0.0, 1.0
        else:
            gain, offset, low, high = 1, 0, _stored(node, 1).item(), _stored(node, 2).item()
        blob = self._blob(node.inputs[0])
        for terms in ((gain, offset - low), (-1, high - low)):
            blob = self._add_scale(blob, *terms)
            self._add("ReLU", [blob])
            self._in_place(blob)
        return self._add_scale(blob, -1, high)

    _RULES: ClassVar[dict[str, Callable[["_Lowering", ir.Node], "str | _View"]]] = {
        "Add": _arithmetic,
        "BatchNormalization": _batch_norm,
        "Clip": _clamp,
        "Concat": _concat,
        "Conv": _convolution,
        "ConvTranspose": _convolution,
        "Gather": _pick_channels,
        "HardSigmoid": _clamp,
        "LeakyRelu": _activation,
        "MaxPool": _max_pool,
        "Mul": _arithmetic,
        "PRelu": _activation,
        "Relu": _activation,
        "Resize": _upsample,
        "Sigmoid": _activation,
        "Slice": _pick_channels,
        "Tanh": _activation,
    }
