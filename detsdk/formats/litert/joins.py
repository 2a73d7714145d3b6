"""Edits a model's bytes for one canvas, so that it concatenates whole rows in place of channels.

To join channels, the CPU delegate copies each pixel of each part by itself. Laid side by side, the parts are copied a
row at a time. A 1x1 convolution of the joined channels is then one with a tap for each part, dilated by the map's
width, and its weights lie in the same order. That holds the width, so a file for any canvas cannot say it.
"""

import struct
from functools import partial

from detsdk.formats.flatbuffer import Flatbuffer
from detsdk.formats.litert.model import (
    CONCATENATION,
    CONV_2D,
    OPTIONS,
    SHAPE,
    LitertModel,
    StoredOperator,
)

_AXIS, _ACTIVATION = 0, 3  # of ConcatenationOptions, and of Conv2DOptions
_WIDTH, _CHANNELS, _VALID = 2, 3, 1
# Conv2DOptions: where its six fields are, and then the padding, the activation, the strides and the dilations.
_FIELDS, _TABLE = struct.pack("<8H", 16, 24, 4, 8, 12, 5, 16, 20), struct.Struct("<i2b2x4i")


def with_joins_by_rows(data: bytes, width: int) -> bytes:
    """Edit a detsdk export, or a part of one, for inputs of this `width` alone. Its results stay the same."""
    model, flat = LitertModel(data), Flatbuffer(bytearray(data))
    stated_width = model.tensors[model.inputs[0].index].shape[_WIDTH]
    for join in filter(partial(_can_join_rows, model), model.operators):
        _, _, columns, depth = model.tensors[join.inputs[0]].shape
        stride, count = stated_width // columns, len(join.inputs)
        if stride * columns != stated_width or width % stride:
            continue
        struct.pack_into("<i", flat.data, flat.slot(flat.child(join.table, OPTIONS), _AXIS), _WIDTH)
        flat.numbers(model.tensors[join.outputs[0]].table, SHAPE, "<i4")[2:] = count * columns, depth
        for conv in model.readers_of(join.outputs[0]):
            flat.numbers(model.tensors[conv.inputs[1]].table, SHAPE, "<i4")[2:] = count, depth
            activation = flat.number(flat.child(conv.table, OPTIONS), _ACTIVATION, "b")
            options = _TABLE.pack(len(_FIELDS), _VALID, activation, 1, 1, width // stride, 1)
            flat.set_table(conv.table, OPTIONS, _FIELDS, options)
    return bytes(flat.data)


def _can_join_rows(model: LitertModel, join: StoredOperator) -> bool:
    """True if `join` concatenates the channels of maps of one shape, and only 1x1 convolutions read the result."""
    if join.code != CONCATENATION or any(output.index in join.outputs for output in model.outputs):
        return False
    axis, (result,) = model.flat.number(model.flat.child(join.table, OPTIONS), _AXIS, "<i"), join.outputs
    if axis != _CHANNELS or len({model.tensors[part].shape for part in join.inputs}) > 1:
        return False
    return all(_is_pointwise(model, reader, result) for reader in model.readers_of(result))


def _is_pointwise(model: LitertModel, operator: StoredOperator, source: int) -> bool:
    """True for a 1x1 convolution of every channel of `source`, whose weights are stored as they are used."""
    if operator.code != CONV_2D or model.window_of(operator).strides != (1, 1):
        return False
    weights = model.tensors[operator.inputs[1]]
    return weights.is_constant and weights.shape[1:] == (1, 1, model.tensors[source].shape[_CHANNELS])
