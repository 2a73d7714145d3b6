"""Changes how a graph is fed: its colour order, mean and deviation."""

import numpy as np
import onnx_ir as ir

from detsdk.graph.edit import attribute, constant_input, insert, new_constant, tidy, unsupported
from detsdk.pipeline.tensor import gain_and_offset
from detsdk.spec import Preprocess


def take_plain_pixels(model: ir.Model, feed: Preprocess) -> None:
    """A graph that was fed as `feed` says then takes RGB / 255."""
    gain, offset = gain_and_offset(feed)
    if feed.channel_order == "bgr":
        reverse_input_channels(model)
        gain, offset = gain[::-1], offset[::-1]
    pixels = image = model.graph.inputs[0]
    uses = list(image.uses())
    for kind, terms, neutral in (("Mul", gain * 255, 1), ("Add", offset, 0)):
        if not np.allclose(terms, neutral):
            pixels = insert(model, None, kind, pixels, np.ascontiguousarray(terms.reshape(1, -1, 1, 1)))
    for node, position in uses:
        node.replace_input_with(position, pixels)
    tidy(model)


def reverse_input_channels(model: ir.Model) -> None:
    """A graph that took RGB then takes BGR, and the other way round."""
    for node, position in list(model.graph.inputs[0].uses()):
        weights = constant_input(node, 1) if node.op_type == "Conv" and position == 0 else None
        if weights is None or attribute(node, "group", 1) != 1:
            raise unsupported(node, "folding the colour order", "needs a plain convolution first")
        node.replace_input_with(1, new_constant(model, np.ascontiguousarray(weights[:, ::-1]), "stem"))
    tidy(model)
