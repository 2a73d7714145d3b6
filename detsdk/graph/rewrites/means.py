"""What squeeze-and-excitation blocks and hand-written hard swishes need, in the steps that every writer has."""

import numpy as np
import onnx_ir as ir

from detsdk.graph.edit import constant_input, insert, replace_output, static_shape, tidy


def global_means_to_convolutions(model: ir.Model) -> None:
    """Needs a fixed canvas. The mean along each side is a depthwise convolution as long as that side."""
    for node in list(model.graph):
        shape = static_shape(value := node.inputs[0]) if node.op_type == "GlobalAveragePool" else None
        if shape is None or len(shape) != 4:
            continue
        _, channels, height, width = shape
        for kernel in ((height, 1), (1, width)):
            weights = np.full((channels, 1, *kernel), 1 / max(kernel), np.float32)
            value = insert(model, node, "Conv", value, weights, kernel_shape=kernel, group=channels)
        assert value is not None
        replace_output(node, value)
    tidy(model)


def divisions_to_products(model: ir.Model) -> None:
    for node in list(model.graph):
        divisor = constant_input(node, 1) if node.op_type == "Div" else None
        if divisor is not None and divisor.dtype == np.float32 and divisor.all():
            replace_output(node, insert(model, node, "Mul", node.inputs[0], np.asarray(1 / divisor)))
    tidy(model)
