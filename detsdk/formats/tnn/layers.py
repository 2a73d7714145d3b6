"""What each TNN layer computes, as ONNX nodes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from detsdk.arrays import Array
from detsdk.formats.tnn.proto import Layer
from detsdk.formats.tnn.weights import Buffer
from detsdk.graph.shaped_builder import ShapedBuilder

STATED_PADDING, _SAME_PADDING, _NO_PADDING = -1, 0, 1
MAX_POOL, _AVERAGE_POOL = 0, 1
NEAREST, _LINEAR = 1, 2
_RELU, _RELU6, _SILU = 1, 2, 256


class UnsupportedSettingError(Exception):
    """Its text names the setting."""


@dataclass(frozen=True)
class Context:
    """One layer, with the tensors that reach it and its weights."""

    graph: ShapedBuilder
    layer: Layer
    inputs: Sequence[str | Array]
    buffers: Sequence[Buffer]

    @property
    def x(self) -> str:
        if len(self.inputs) != 1 or not isinstance(self.inputs[0], str):
            raise UnsupportedSettingError("settings among its inputs")
        return self.inputs[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.graph.shape(self.x)

    def numbers(self, required: int, *defaults: float) -> list[float]:
        """The first parameters. Older files stop early, and TNN then has defaults."""
        given = self.layer.parameters
        if len(given) < required:
            raise ValueError(f"it has {len(given)} parameters and needs {required}")
        return [*given, *defaults[len(given) - required :]][: required + len(defaults)]

    def wholes(self, required: int, *defaults: int) -> list[int]:
        return list(map(int, self.numbers(required, *defaults)))

    def lists(self, count: int, start: int = 0) -> Iterator[list[int]]:
        """`count` lists among the parameters, each led by its length."""
        for _ in range(count):
            end = start + 1 + max(self.wholes(start + 1)[start], 0)
            yield self.wholes(end)[start + 1 :]
            start = end

    def weights(self, index: int, *shape: int) -> Array:
        if index >= len(self.buffers):
            raise ValueError("its weights are missing")
        values = self.buffers[index].values
        if values.size != math.prod(shape):
            raise ValueError(f"it needs {math.prod(shape)} weights and has {values.size}")
        return values.reshape(shape)

    def per_channel(self, index: int) -> Array:
        shared = index < len(self.buffers) and self.buffers[index].values.size == 1
        return self.weights(index, 1 if shared else self.shape[1], *[1] * (len(self.shape) - 2))


def _convolution(at: Context) -> str:
    groups, _, outputs, *window, has_bias, pad_type, dilation_y, dilation_x, fused = at.wholes(11, 1, 1, 0)
    kernel, strides, padding, dilations = window[:2], window[2:4], window[4:], [dilation_y, dilation_x]
    channels = at.shape[1]  # converters disagree on whether the parameter counts one group or all
    if groups < 1 or channels % groups or outputs % groups:
        raise ValueError(f"{groups} groups do not divide {channels} inputs and {outputs} outputs")
    if at.layer.kind == "Convolution":
        kind, weights = "Conv", at.weights(0, outputs, channels // groups, *kernel)
    elif pad_type == STATED_PADDING:
        kind, weights = "ConvTranspose", at.weights(0, channels, outputs // groups, *kernel)
    else:
        raise UnsupportedSettingError(f"padding of type {pad_type}")
    extent = [(side - 1) * step + 1 for side, step in zip(kernel, dilations, strict=True)]
    result = at.graph.op(
        kind,
        at.x,
        weights,
        at.weights(1, outputs) if has_bias else np.zeros(outputs, np.float32),
        kernel_shape=kernel,
        strides=strides,
        pads=_pads(at, pad_type, padding, extent, strides),
        dilations=dilations,
        group=groups,
    )
    if fused == _RELU:
        return at.graph.op("Relu", result)
    if fused == _RELU6:
        return at.graph.clip(result, 0, 6)
    if fused == _SILU:
        return at.graph.silu(result)
    if fused:
        raise UnsupportedSettingError(f"the activation {fused}")
    return result


def _pads(at: Context, pad_type: int, stated: list[int], extent: list[int], strides: list[int]) -> list[int]:
    if pad_type == STATED_PADDING:
        return stated * 2
    if pad_type == _NO_PADDING:
        return [0] * 4
    if pad_type != _SAME_PADDING:
        raise UnsupportedSettingError(f"padding of type {pad_type}")
    axes = zip(at.shape[2:], extent, strides, strict=True)
    totals = [max(reach - 1 - (side - 1) % stride, 0) for side, reach, stride in axes]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _pooling(at: Context) -> str:
    kind, *window, index_y, index_x, pad_type, ceil, adaptive = at.wholes(7, -1, -1, 0, 0, 0)
    if kind not in (MAX_POOL, _AVERAGE_POOL) or adaptive or (index_y, index_x) != (-1, -1):
        raise UnsupportedSettingError("a window that adapts to its input")
    kernel = [side or whole for side, whole in zip(window[:2], at.shape[2:], strict=True)]  # 0 is global
    strides, ceil = window[2:4], int(ceil == 1 and pad_type == STATED_PADDING)
    pads = _pads(at, pad_type, window[4:], kernel, strides)
    operator = "MaxPool" if kind == MAX_POOL else "AveragePool"
    result = at.graph.op(operator, at.x, kernel_shape=kernel, strides=strides, pads=pads, ceil_mode=ceil)
    for side, reach, stride, pad in zip(at.shape[2:], kernel, strides, pads, strict=False):
        # TNN keeps such a window, and ONNX Runtime drops it.
        if ceil and math.ceil((side + 2 * pad - reach) / stride) * stride >= side + pad:
            raise UnsupportedSettingError("a last window that holds only padding")
    return result


def _upsample(at: Context) -> str:
    mode, scale_y, scale_x, align_corners, height, width = at.numbers(3, 0, 0, 0)
    batch, channels, old_height, old_width = at.shape
    if not (height and width):
        height, width = old_height * scale_y + 0.5, old_width * scale_x + 0.5
    sizes = _integers([batch, channels, int(height), int(width)])
    settings: dict[str, Any]
    if mode == NEAREST:
        settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    elif mode == _LINEAR and align_corners in (0, 1):
        rule = "align_corners" if align_corners else "half_pixel"
        settings = {"mode": "linear", "coordinate_transformation_mode": rule}
    else:
        raise UnsupportedSettingError(f"mode {mode:g} and align_corners {align_corners:g}")
    return at.graph.op("Resize", at.x, "", "", sizes, **settings)


def _arithmetic(at: Context) -> str:
    if len(at.inputs) == 2:
        return at.graph.op(at.layer.kind, *at.inputs)
    if not at.buffers:
        raise ValueError("its weights are missing")
    operand = at.buffers[0].values
    if not at.buffers[0].shaped:
        operand = operand.reshape(_guessed_shape(operand.size, at.shape))
    (position,) = at.wholes(0, 1)
    return at.graph.op(at.layer.kind, *((at.x, operand) if position else (operand, at.x)))


def _guessed_shape(count: int, shape: tuple[int, ...]) -> list[int]:
    """TNN's rule for a constant that was stored flat: a scalar, channels, an image, a row, then a plane."""
    for axes in ((), (1,), range(1, len(shape)), (3,), range(2, len(shape))):
        guess = [side if axis in axes else 1 for axis, side in enumerate(shape)]
        if math.prod(guess) == count:
            return guess
    raise ValueError(f"its {count} weights do not suit the shape {shape}")


def _scale(at: Context) -> str:
    if at.layer.kind == "Scale" and at.wholes(2) != [1, 1]:
        raise UnsupportedSettingError("an axis other than the channels")
    scaled = at.graph.op("Mul", at.x, at.per_channel(0))
    has_offset = len(at.buffers) > 1 and at.buffers[1].values.size
    return at.graph.op("Add", scaled, at.per_channel(1)) if has_offset else scaled


def _prelu(at: Context) -> str:
    slopes = at.per_channel(0)
    if slopes.size == 1 or at.wholes(0, 0) == [1]:
        return at.graph.op("LeakyRelu", at.x, alpha=float(slopes.flat[0]))
    return at.graph.op("PRelu", at.x, slopes)


def _hard_sigmoid(at: Context) -> str:
    alpha, beta = at.numbers(2)
    return at.graph.op("HardSigmoid", at.x, alpha=alpha, beta=beta)


def _hard_swish(at: Context) -> str:
    """With two inputs, the second gates the first."""
    alpha, beta = at.numbers(2)
    return at.graph.op("Mul", at.inputs[0], at.graph.op("HardSigmoid", at.inputs[-1], alpha=alpha, beta=beta))


def _power(at: Context) -> str:
    exponent, scale, shift = (np.array(value, np.float32) for value in at.numbers(1, 1, 0))
    base = at.x if scale == 1 else at.graph.op("Mul", at.x, scale)
    return at.graph.op("Pow", at.graph.op("Add", base, shift) if shift else base, exponent)


def _reshape(at: Context) -> str:
    (axis,), (sides,) = at.wholes(1), at.lists(1, start=2)
    if at.wholes(3 + len(sides), 0)[-1]:
        raise UnsupportedSettingError("channels last")
    return at.graph.op("Reshape", at.x, _integers([*at.shape[:axis], *sides]))


def _permute(at: Context) -> str:
    (order,) = at.lists(1)
    rest = [axis for axis in range(len(at.shape)) if axis not in order]
    if sorted(order + rest) != list(range(len(at.shape))):
        raise ValueError(f"{order} is no order of {len(at.shape)} axes")
    return at.graph.op("Transpose", at.x, perm=order + rest)


def _slice(at: Context) -> str:
    if at.layer.kind == "StridedSliceV2":
        return at.graph.op("Slice", at.x, *map(_integers, at.lists(4)))
    # The first version lists every axis, and an end of 0 means the whole of it.
    starts, ends, strides = at.lists(3)
    ends = [end or side for end, side in zip(ends, at.shape, strict=True)]
    return at.graph.op("Slice", at.x, *map(_integers, (starts, ends, range(len(ends)), strides)))


def _split(at: Context) -> list[str]:
    (axis,), (sizes,) = at.wholes(1), at.lists(1, start=1)
    if sum(sizes) != at.shape[axis]:
        raise ValueError(f"its parts {sizes} do not add up to {at.shape[axis]}")
    return [
        at.graph.op("Slice", at.x, *(_integers([value]) for value in (start, end, axis)))
        for start, end in pairwise(accumulate(sizes, initial=0))
    ]


def _integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)


LAYERS: dict[str, Callable[[Context], str | list[str]]] = {
    "Convolution": _convolution,
    "Deconvolution": _convolution,
    "Pooling": _pooling,
    "Upsample": _upsample,
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    "BatchNormCxx": _scale,
    "Scale": _scale,
    "Power": _power,
    "PReLU": _prelu,
    "ReLU": lambda at: at.graph.op("Relu", at.x),
    "ReLU6": lambda at: at.graph.clip(at.x, 0, 6),
    "Clip": lambda at: at.graph.clip(at.x, *at.numbers(2)),
    "Sigmoid": lambda at: at.graph.op("Sigmoid", at.x),
    "Exp": lambda at: at.graph.op("Exp", at.x),
    "Tanh": lambda at: at.graph.op("Tanh", at.x),
    "Softmax": lambda at: at.graph.op("Softmax", at.x, axis=at.wholes(0, 1)[0]),
    "Swish": lambda at: at.graph.silu(at.x),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "Concat": lambda at: at.graph.op("Concat", *at.inputs, axis=at.wholes(0, 1)[0]),
    "Reshape": _reshape,
    "Permute": _permute,
    "StridedSlice": _slice,
    "StridedSliceV2": _slice,
    "SplitV": _split,
    "ShuffleChannel": lambda at: at.graph.shuffle_channels(at.x, at.shape[1], *at.wholes(1)),
}
