"""Brings a float32 graph to float16 weights, or to 8 bits throughout. docs/int8.md gives the method."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from detsdk.arrays import Array
from detsdk.export.targets.litert.balancing import balance
from detsdk.export.targets.litert.calibration import observe
from detsdk.export.targets.litert.graph import CONVOLUTIONS, Graph, Operator, Tensor, constant
from detsdk.graph.head_grids import head_grid
from detsdk.graph.ranges import GATE_GRID, PIXEL_GRID, Grid, Observed, best_grid
from detsdk.graph.rewrites.half import as_float16
from detsdk.graph.rounding import round_weights
from detsdk.pipeline.activations import hard_swish, silu
from detsdk.spec import Head

_MOVES_VALUES = ("CONCATENATION", "DEPTH_TO_SPACE", "MAX_POOL_2D", "PAD", "RESHAPE", "SLICE", "TRANSPOSE")
_GATE_INPUT_GRID = Grid.spanning(-6.5, 6.5)  # beyond it, a gate rounds to shut or to open
_SIGNED = -128  # a Grid counts from 0, and int8 from here


def halve_weights(graph: Graph) -> None:
    """The delegate widens them again as it loads the model."""
    operators = []
    for operator in graph.operators:
        if operator.kind in CONVOLUTIONS and (weights := operator.inputs[1].data) is not None:
            halved = constant(as_float16(weights, "a convolution"), np.float16)
            operator.inputs[1] = Tensor(weights.shape)
            operators.append(Operator("DEQUANTIZE", [halved], operator.inputs[1]))
        operators.append(operator)
    graph.operators = operators


def quantise(graph: Graph, inputs: Callable[[], Iterable[Array]], head: Head) -> None:
    """`inputs` gives typical ones, in float32. `head` describes the outputs."""
    integer = [operator for operator in graph.operators if not operator.needs_float]
    used = [graph.input, *(tensor for operator in integer for tensor in (*operator.inputs, operator.output))]
    observed = observe(graph, [tensor for tensor in dict.fromkeys(used) if tensor.data is None], inputs())
    amplified, gate_inputs = balance(graph, observed)
    if amplified:
        observed |= observe(graph, amplified, inputs())
    grids = _grids(graph, integer, observed, head) | dict.fromkeys(gate_inputs, _GATE_INPUT_GRID)
    for operator in (item for item in graph.operators if not item.needs_float):
        if operator.kind in CONVOLUTIONS:
            _round_convolution(operator, grids[operator.inputs[0]], observed[operator.inputs[0]])
        elif operator.kind in ("ADD", "MUL"):
            operator.inputs = list(map(_rounded_constant, operator.inputs))
    for tensor, grid in grids.items():
        _put_on(tensor, grid)
    _convert_between_kinds(graph)


def _grids(
    graph: Graph,
    operators: list[Operator],
    observed: Mapping[Tensor, Observed],
    head: Head,
) -> dict[Tensor, Grid]:
    """An operator that only moves values needs one grid on both sides."""
    groups = {tensor: [tensor] for tensor in observed}
    moved = {operator.output for operator in operators if operator.kind in _MOVES_VALUES}
    for operator in operators:
        for source in operator.inputs if operator.output in moved else ():
            if source.data is None and groups[source] is not groups[operator.output]:
                merged = groups[source] + groups[operator.output]
                groups |= dict.fromkeys(merged, merged)
    makers, readers = {operator.output: operator for operator in operators}, graph.readers()
    grids: dict[Tensor, Grid] = {}
    for tensor, group in groups.items():
        if tensor in grids:
            continue
        if group == [tensor] and tensor in graph.outputs:
            grid = head_grid(head, str(tensor.name), observed[tensor])
        elif [member for member in group if member not in moved] == [graph.input]:
            grid = PIXEL_GRID
        elif any(member in makers and makers[member].kind == "LOGISTIC" for member in group):
            grid = GATE_GRID
        else:
            counts = np.sum([observed[member].counts for member in group if member not in moved], axis=0)
            grid = best_grid(counts, _effect(tensor, readers) if group == [tensor] else np.asarray)
        grids |= dict.fromkeys(group, grid)
    return grids


def _effect(tensor: Tensor, readers: Mapping[Tensor, list[Operator]]) -> Callable[[Array], Array]:
    """What becomes of a tensor that only an activation reads."""
    match readers[tensor]:
        case [Operator("LOGISTIC") as gate, Operator("MUL") as product] if gate.output in product.inputs:
            return silu
        case [Operator("LEAKY_RELU") as leaky]:
            return lambda x: np.where(x < 0, x * leaky.options["alpha"], x)
        case [Operator("ADD", [_, Tensor(data=three)]) as gate, Operator("MUL")] if (
            np.all(three == 3) and gate.options
        ):
            return hard_swish
    return np.asarray


def _round_convolution(conv: Operator, source: Grid, observed: Observed) -> None:
    weights, bias = (tensor.data for tensor in conv.inputs[1:])
    assert weights is not None and bias is not None
    depthwise = conv.kind == "DEPTHWISE_CONV_2D"
    to_plain, back = ((3, 0, 1, 2), (1, 2, 3, 0)) if depthwise else ((0, 3, 1, 2), (0, 2, 3, 1))
    steps, scales, bias = round_weights(
        weights.transpose(to_plain), bias, source.scale, observed.channel_means
    )
    bias_scales = scales * np.float32(source.scale)
    conv.inputs[1:] = (
        replace(constant(steps.transpose(back), np.int8), scales=scales, axis=3 * depthwise),
        replace(constant(np.rint(bias / bias_scales), np.int32), scales=bias_scales),
    )


def _rounded_constant(tensor: Tensor) -> Tensor:
    if tensor.data is None:
        return tensor
    grid = Grid.spanning(min(float(tensor.data.min()), 0), max(float(tensor.data.max()), 0))
    rounded = constant(np.rint(grid.rounded(tensor.data) / grid.scale) + grid.zero + _SIGNED, np.int8)
    _put_on(rounded, grid)
    return rounded


def _put_on(tensor: Tensor, grid: Grid) -> None:
    tensor.dtype, tensor.scales, tensor.zero = (
        np.int8,
        np.array([grid.scale], np.float32),
        grid.zero + _SIGNED,
    )


def _convert_between_kinds(graph: Graph) -> None:
    """Adds the operators that take image bytes to int8, and tensors into and out of the float32 parts."""
    signed = graph.input
    graph.input = Tensor(signed.shape, np.uint8, name=signed.name, scales=np.array([PIXEL_GRID.scale]))
    signed.name = None
    # The delegate has no QUANTIZE from uint8 to int8, but it makes one table look-up of this pair.
    floats = {signed: Tensor(signed.shape)}
    operators = [Operator("DEQUANTIZE", [graph.input], floats[signed])]
    if not all(reader.needs_float for reader in graph.readers()[signed]):
        operators.append(Operator("QUANTIZE", [floats[signed]], signed))
    for operator in graph.operators:
        result = operator.output
        if operator.needs_float:
            for source in operator.inputs:
                if source.dtype is np.int8 and source not in floats:
                    floats[source] = Tensor(source.shape)
                    operators.append(Operator("DEQUANTIZE", [source], floats[source]))
            operator.inputs = [floats.get(source, source) for source in operator.inputs]
        operators.append(operator)
        if operator.needs_float and result.dtype is np.int8:
            operator.output = floats[result] = Tensor(result.shape)
            operators.append(Operator("QUANTIZE", [operator.output], result))
    graph.operators = operators
