"""Edits a model's bytes for one canvas, so that it concatenates whole rows in place of channels.

To join channels, the CPU delegate copies each pixel of each part by itself. Laid side by side, the parts are copied a
row at a time. A 1x1 convolution of the joined channels is then one with a tap for each part, dilated by the map's
width, and its weights lie in the same order. That holds the width, so a file for any canvas cannot say it.
"""

import struct
from collections.abc import Mapping

from detsdk.formats.flatbuffer import Flatbuffer
from detsdk.formats.litert.model import CONCATENATION, CONV_2D, OPTIONS, SHAPE, LitertModel, StoredOperator

Shapes = Mapping[int, tuple[int, ...]]

_WIDTH, _CHANNELS = 2, 3  # axes of a map
_AXIS = 0  # of ConcatenationOptions
_ACTIVATION = 3  # of Conv2DOptions
_VALID = 1  # of Padding


def with_joins_by_rows(data: bytes, shapes: Shapes) -> bytes:
    """Edit a detsdk export, or a part of one, for the canvas on which its tensors have these `shapes`."""
    model, flat = LitertModel(data), Flatbuffer(bytearray(data))
    for join in model.operators:
        if not _can_join_rows(model, join, shapes):
            continue
        (_, _, width, depth), count, (result,) = shapes[join.inputs[0]], len(join.inputs), join.outputs
        struct.pack_into("<i", flat.data, flat.slot(flat.child(join.table, OPTIONS), _AXIS), _WIDTH)
        flat.numbers(model.tensors[result].table, SHAPE, "<i4")[2:] = count * width, depth
        for conv in model.readers_of(result):
            flat.numbers(model.tensors[conv.inputs[1]].table, SHAPE, "<i4")[2:] = count, depth
            _dilate(flat, conv, width)
    return bytes(flat.data)


def _can_join_rows(model: LitertModel, join: StoredOperator, shapes: Shapes) -> bool:
    """True if `join` concatenates the channels of maps of one shape, and only 1x1 convolutions read the result."""
    if join.code != CONCATENATION or any(output.index in join.outputs for output in model.outputs):
        return False
    axis, (result,) = model.flat.number(model.flat.child(join.table, OPTIONS), _AXIS, "<i"), join.outputs
    if axis != _CHANNELS or len({shapes[part] for part in join.inputs}) > 1:
        return False
    return all(_is_pointwise(model, reader, shapes[result][_CHANNELS]) for reader in model.readers_of(result))


def _is_pointwise(model: LitertModel, operator: StoredOperator, depth: int) -> bool:
    """True for a 1x1 convolution of all `depth` channels, whose weights are stored as they are used."""
    if operator.code != CONV_2D or model.window_of(operator).strides != (1, 1):
        return False
    weights = model.tensors[operator.inputs[1]]
    return weights.is_constant and weights.shape[1:] == (1, 1, depth)


def _dilate(flat: Flatbuffer, conv: StoredOperator, across: int) -> None:
    """Give a convolution new options, since its own leave out a dilation of 1 and so have no place for another."""
    activation = flat.number(flat.child(conv.table, OPTIONS), _ACTIVATION, "b")
    # The lengths of this list and of the table. Then where the table has Conv2DOptions' fields: the padding, the
    # strides across and down, the activation, and the dilations across and down.
    vtable = struct.pack("<8H", 16, 24, 4, 8, 12, 5, 16, 20)
    strides, dilations = (1, 1), (across, 1)
    table = struct.pack("<i2b2x4i", len(vtable), _VALID, activation, *strides, *dilations)
    flat.set_table(conv.table, OPTIONS, vtable, table)
