"""Shows an ncnn graph to `sparse_branches`. ncnn starts and ends at any blob, so nothing needs cutting."""

from collections.abc import Sequence

from detsdk.backends.sparse_branches import Link, convolution_reach
from detsdk.formats.ncnn_param import Layer

_CELL_BY_CELL = {"Split", "Swish", "Sigmoid", "ReLU", "HardSwish", "Clip", "BinaryOp"}
_KERNEL, _DILATION, _STRIDE, _LEFT, _INT8, _TOP, _RIGHT, _BOTTOM = 1, 2, 3, 4, 8, 14, 15, 16
_HEIGHT = 10  # added to the id of a width's setting
_WRITES_INT8 = 100


def links_of(layers: Sequence[Layer]) -> dict[str, Link]:
    links: dict[str, Link] = {}
    for layer in layers:
        links |= dict.fromkeys(layer.outputs, Link(layer.inputs, _reach(layer)))
    # A blob of integers comes out of ncnn without its scale.
    packed = any(
        layer.kind.startswith("Convolution") and layer.whole(_INT8) > _WRITES_INT8 for layer in layers
    )
    return {} if packed else links


def _reach(layer: Layer) -> int | None:
    if layer.kind not in ("Convolution", "ConvolutionDepthWise") or len(layer.inputs) != 1:
        return 0 if layer.kind in _CELL_BY_CELL else None
    kernel, strides, dilations = (
        (layer.whole(key, 1), layer.whole(key + _HEIGHT, layer.whole(key, 1)))
        for key in (_KERNEL, _STRIDE, _DILATION)
    )
    left = layer.whole(_LEFT)
    top = layer.whole(_TOP, left)
    pads = left, top, layer.whole(_RIGHT, left), layer.whole(_BOTTOM, top)
    return convolution_reach(kernel, strides, dilations, pads)
