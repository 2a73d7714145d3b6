"""Reads what a graph does to its input before the first layer that has weights."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from detsdk.arrays import Array
from detsdk.formats.model_file import ModelFile
from detsdk.formats.ncnn_param import Param, read_param
from detsdk.graph.proto import Constants, fed_inputs

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

_PASSES_ON = ("Identity", "Cast", "Transpose", "QuantizeLinear", "DequantizeLinear")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")  # in the order of the first setting of ncnn's BinaryOp


@dataclass(frozen=True)
class Stem:
    """What a graph does to its input first: the network proper gets `input * gain + offset`, per channel."""

    gain: Array = field(default_factory=lambda: np.ones(3))
    offset: Array = field(default_factory=lambda: np.zeros(3))
    swaps_colours: bool = False
    starts_with_convolution: bool | None = None
    """False if it cuts the picture into phases first, as YOLOX does. None if that is unknown."""
    widest_kernel: int = 0
    """The side of the largest kernel that reads the picture, in an ONNX graph. 0 if that is unknown."""

    @property
    def scales(self) -> bool:
        """Whether it changes the values at all."""
        return not (np.allclose(self.gain, 1) and np.allclose(self.offset, 0))

    def then(self, operator: str, terms: Array) -> "Stem":
        """Return this stem followed by one Add, Sub, Mul or Div of constant `terms`."""
        terms = terms.astype(float).ravel()[:: -1 if self.swaps_colours else 1]
        if operator in ("Add", "Sub"):
            return replace(self, offset=self.offset + (terms if operator == "Add" else -terms))
        factor = terms if operator == "Mul" else 1 / terms
        return replace(self, gain=self.gain * factor, offset=self.offset * factor)


def stem_of(file: ModelFile) -> Stem:
    """Read a file's stem. Nothing is known of it unless the file is ncnn's, or was read as an ONNX graph."""
    if file.graph is not None:
        return _onnx_stem(file.graph.graph)
    return _ncnn_stem(read_param(file.path)) if file.path.suffix.lower() == ".param" else Stem()


def _onnx_stem(graph: "GraphProto") -> Stem:
    """Follow an ONNX graph's input through any arithmetic and swap of colours."""
    constant = Constants(graph)
    stem, value = Stem(), next((item.name for item in fed_inputs(graph)), None)
    for _ in graph.node:
        readers = [node for node in graph.node if value in node.input and node.op_type != "Shape"]
        kernels = (constant.shape_of(node.input[1]) for node in readers if node.op_type == "Conv")
        sides = (shape[-1] for shape in kernels if shape)
        stem = replace(stem, widest_kernel=max(sides, default=0))
        if len(readers) != 1:
            break
        (node,) = readers
        others = (constant(name) for name in node.input if name != value)
        terms = [np.empty(0) if term is None else term for term in others]
        if _reverses_channels(node, terms):
            stem = replace(stem, swaps_colours=not stem.swaps_colours)
        elif node.op_type in _ARITHMETIC and len(terms) == 1 and terms[0].size in (1, 3):
            divides_badly = node.op_type == "Div" and not terms[0].all()
            if divides_badly or (node.input[0] != value and node.op_type in ("Sub", "Div")):
                break
            stem = stem.then(node.op_type, terms[0])
        elif node.op_type not in _PASSES_ON:
            return replace(stem, starts_with_convolution=_is_plain_convolution(node))
        value = node.output[0]
    return replace(stem, starts_with_convolution=False)


def _is_plain_convolution(node: "NodeProto") -> bool:
    """True for a convolution of odd sides. One of even sides is a Focus stem, folded in."""
    kernel = next((item.ints for item in node.attribute if item.name == "kernel_shape"), (1,))
    return "Conv" in node.op_type and kernel[0] % 2 == 1


def _reverses_channels(node: "NodeProto", terms: list[Array]) -> bool:
    """True for a Gather or a Slice that turns RGB into BGR."""
    if node.op_type not in ("Gather", "Slice"):
        return False
    listed = [item.ravel().tolist() for item in terms]
    return listed == [[2, 1, 0]] if node.op_type == "Gather" else listed[2:] == [[1], [-1]]


def _ncnn_stem(param: Param) -> Stem:
    """Follow an ncnn graph's input through any arithmetic with scalars."""
    stem, blob = Stem(), param.input_layer.outputs[0]
    for layer in param.layers:
        if blob not in layer.inputs:
            continue
        is_scalar = layer.kind == "BinaryOp" and layer.integer(1) and layer.number(2)
        if not is_scalar or not 0 <= layer.integer(0) < len(_ARITHMETIC):
            return replace(
                stem, starts_with_convolution=layer.kind == "Convolution" and layer.integer(1) % 2 == 1
            )
        stem, blob = stem.then(_ARITHMETIC[layer.integer(0)], np.array(layer.number(2))), layer.outputs[0]
    return stem
