"""Folds the colour order of the input into the convolutions that read it."""

import numpy as np
import onnx_ir as ir

from detsdk.export.graph import attribute, constant_input, new_constant, tidy, unsupported


def reverse_input_channels(model: ir.Model) -> None:
    """A graph that took RGB then takes BGR, and the other way round."""
    for node, position in list(model.graph.inputs[0].uses()):
        weights = constant_input(node, 1) if node.op_type == "Conv" and position == 0 else None
        if weights is None or attribute(node, "group", 1) != 1:
            raise unsupported(node, "folding the colour order", "needs a plain convolution first")
        node.replace_input_with(1, new_constant(model, np.ascontiguousarray(weights[:, ::-1]), "stem"))
    tidy(model)
