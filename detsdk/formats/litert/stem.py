"""Edits the first convolution in a model's bytes, so that it takes the picture in a form that is faster."""

import struct

import numpy as np

from detsdk.arrays import Array
from detsdk.formats.flatbuffer import Flatbuffer
from detsdk.formats.litert.model import (
    CONV_2D,
    DATA,
    DEQUANTIZE,
    OPTIONS,
    PAD,
    QUANTIZE,
    SHAPE,
    STRIDE_W,
    LitertModel,
    StoredOperator,
)

_LEFT_AND_RIGHT = slice(4, 6)  # of PAD's widths, which are a pair for each axis


def with_paired_pixels(model: LitertModel) -> bytes | None:
    """Give the model for an input viewed as (height, width / 2, 6), or None if its stem does not allow that.

    On three channels, a convolution's time goes by the tap, and a stem of stride 2 then has fewer taps. A file for any
    canvas cannot say this itself, since a RESHAPE holds a size.
    """
    if not (path := _path_to_stem(model)):
        return None
    *before, stem = path
    window, weights, width = model.window_of(stem), stem.inputs[1], model.tensors[path[0].inputs[0]].shape[2]
    is_strided = window.strides[1] == 2 and window.dilations[1] == 1
    if not is_strided or width % 2 or len(model.readers_of(weights)) > 1:
        return None
    flat, taps = Flatbuffer(bytearray(model.data)), window.kernel[1]
    new_widths = {operator.inputs[0]: width // 2 for operator in path}
    pads = [operator for operator in before if operator.code == PAD]
    pads_whole_pairs = window.pads_same and not pads and taps % 4 == 2  # as SAME does for 2 or 6 taps
    is_padded_just_before = not window.pads_same and len(pads) == 1 and pads[0] is before[-1]
    if pads_whole_pairs:
        stored = [operator.inputs[0] for operator in model.operators if operator.outputs == (weights,)]
        new_widths |= dict.fromkeys([weights, *stored], taps // 2)  # float16 weights are dequantised first
    elif is_padded_just_before and _can_widen(model, pads[0], weights):
        _widen(model, flat, pads[0], weights)
        new_widths |= {weights: 2, stem.inputs[0]: width // 2 + 1}
    else:
        return None
    for tensor, pairs in new_widths.items():
        flat.numbers(model.tensors[tensor].table, SHAPE, "<i4")[2:] = pairs, 6
    struct.pack_into("<i", flat.data, flat.slot(flat.child(stem.table, OPTIONS), STRIDE_W), 1)
    return bytes(flat.data)


def with_reversed_channels(model: LitertModel, data: bytes) -> bytes | None:
    """Edit `data`, which is `model` or has its pixels paired, to take BGR for RGB. None unless the stem is int8."""
    if not (path := _path_to_stem(model)):
        return None
    if model.tensors[weights := path[-1].inputs[1]].dtype != "int8":
        return None
    flat = Flatbuffer(bytearray(data))
    taps = _values(model, flat, weights).reshape(-1, 3)
    taps[:] = taps[:, ::-1]
    return bytes(flat.data)


def _path_to_stem(model: LitertModel) -> list[StoredOperator]:
    """List the operators from the input to its convolution, if they only convert and pad it. Otherwise list none."""
    image, path = model.inputs[0].index, []
    for operator in model.operators:
        if image not in operator.inputs:
            continue
        path.append(operator)
        if operator.inputs[0] != image or len(model.readers_of(image)) > 1:
            return []
        if operator.code not in (QUANTIZE, DEQUANTIZE, PAD):
            return path if _convolves_three_channels(model, operator) else []
        (image,) = operator.outputs
    return []


def _convolves_three_channels(model: LitertModel, operator: StoredOperator) -> bool:
    """True for a convolution whose input and kernel both have three channels."""
    return operator.code == CONV_2D and all(model.tensors[operator.inputs[at]].shape[3] == 3 for at in (0, 1))


def _can_widen(model: LitertModel, pad: StoredOperator, weights: int) -> bool:
    """True for an int8 kernel of three columns, padded by one. In floats, a fourth would cost what the pairs save."""
    kernel, widths = model.tensors[weights], _values(model, model.flat, pad.inputs[1]).view("<i4")
    return kernel.dtype == "int8" and kernel.shape[2] == 3 and widths[_LEFT_AND_RIGHT].tolist() == [1, 1]


def _widen(model: LitertModel, flat: Flatbuffer, pad: StoredOperator, weights: int) -> None:
    """Start the kernel with a column of zeros, and pad by a pair on the left alone, so that both line up in pairs."""
    kernel = _values(model, model.flat, weights).reshape(model.tensors[weights].shape)
    flat.set_vector(model.buffer_of(weights), DATA, np.pad(kernel, [(0, 0), (0, 0), (1, 0), (0, 0)]).ravel())
    _values(model, flat, pad.inputs[1]).view("<i4")[_LEFT_AND_RIGHT] = 1, 0


def _values(model: LitertModel, flat: Flatbuffer, constant: int) -> Array:
    """View the bytes of a constant tensor in `flat`, which is `model` or an edit of it."""
    return flat.numbers(model.buffer_of(constant), DATA, "u1")
