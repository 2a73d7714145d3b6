"""Runs an ncnn model's last convolution only where a few of its channels are high."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detsdk.arrays import Array, Cells
from detsdk.backends.base import RunOptions
from detsdk.backends.ncnn_net import extract, load_net
from detsdk.formats.ncnn_param import Layer, Param
from detsdk.graph.builder import is_pointwise

_OUTPUTS, _KERNEL, _STRIDE, _BIAS, _WEIGHTS = 0, 1, 3, 5, 6
_PADS = (4, 14, 15, 16)
_EXTRAS = (8, 9, 19)  # int8, a fused activation, and weights that come from an input
_HEIGHT = 10  # added to the id of a width's setting
_IMPULSE = 1024  # large beside the bias, which is then taken off without losing digits
_FLOAT32_TAG = bytes(4)


def is_plain_head(layer: Layer) -> bool:
    def pair(key: int) -> list[int]:
        return [layer.whole(key, 1), layer.whole(key + _HEIGHT, 1)]

    settings = {"kernel_shape": pair(_KERNEL), "strides": pair(_STRIDE), "pads": map(layer.whole, _PADS)}
    return layer.kind == "Convolution" and is_pointwise(settings) and not any(map(layer.number, _EXTRAS))


class SparseHead:
    """ncnn takes input at any blob, which both reveals a layer's weights and runs it on chosen cells."""

    def __init__(self, net: Any, layer: Layer, channels: Sequence[int], options: RunOptions) -> None:
        (self.features,), (self._output,) = layer.inputs, layer.outputs
        self._width = layer.whole(_OUTPUTS)
        depth = layer.whole(_WEIGHTS) // self._width
        response = self._apply(net, np.eye(depth, depth + 1, dtype=np.float32) * _IMPULSE)[list(channels)]
        bias = response[:, -1]
        weights = (response[:, :-1] - bias[:, None]) / _IMPULSE
        settings = {_OUTPUTS: len(channels), _KERNEL: 1, _BIAS: 1, _WEIGHTS: weights.size}
        conv = Layer(
            "Convolution", "scores", ["in"], ["out"], {key: str(value) for key, value in settings.items()}
        )
        param = Param([Layer("Input", "in", [], ["in"]), conv])
        self._net = load_net(param, _FLOAT32_TAG + weights.tobytes() + bias.tobytes(), options, self._output)

    def cells(self, net: Any, features: Array, cutoff: float) -> Cells:
        (scores,) = extract(self._net, "in", features, ["out"])
        index = np.flatnonzero(scores.max(axis=0) > cutoff)
        if not len(index):
            return Cells(index, np.empty((0, self._width), np.float32))
        rows, columns = np.divmod(index, features.shape[2])
        return Cells(index, self._apply(net, features[:, rows, columns]).T)

    def _apply(self, net: Any, table: Array) -> Array:
        return extract(net, self.features, table[:, None], [self._output])[0][:, 0]
