"""Describes a LiteRT model to the planner of sparse heads, and cuts out each subgraph of the plan.

Names need not be unique in a .tflite, so here a tensor's name is its index, as text.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from detsdk.backends.base import SparseRequest, SparseRun
from detsdk.backends.litert.interpreters import InterpreterPool
from detsdk.backends.sparse.cells import Quantisation, RunSubgraph
from detsdk.backends.sparse.plan import GraphOutline, OutlineNode, Subgraph, plan_sparse_heads
from detsdk.backends.sparse.run import SparseHeads
from detsdk.formats.litert.editing import extract_subgraph
from detsdk.formats.litert.model import CONV_2D, DEPTHWISE_CONV_2D, LitertModel, StoredOperator, TensorInfo

_ELEMENTWISE = (0, 14, 18, 98)  # ADD, LOGISTIC, MUL and LEAKY_RELU
_MOST_BYTES = 40_000_000  # each branch holds a copy of the file


def open_sparse(
    model: LitertModel, outputs: Mapping[str, TensorInfo], request: SparseRequest, whole: InterpreterPool
) -> SparseRun | None:
    """Open the sparse pass, which takes the image as it is stored. `whole` runs all of `model`, or an edit of it."""
    levels = tuple(tuple(str(outputs[name].index) for name in level) for level in request.levels)
    maps = tuple(str(outputs[name].index) for name in request.maps)
    if (plan := plan_sparse_heads(replace(request, levels=levels, maps=maps), outline(model))) is None:
        return None

    def cut(data: bytes, part: Subgraph) -> bytes:
        return extract_subgraph(model, data, part.nodes, int(part.source), list(map(int, part.outputs)))

    def open_branch(branch: Subgraph) -> RunSubgraph:
        data, side = cut(model.data, branch), 2 * branch.reach + 1
        on_patches, on_maps = InterpreterPool(data, threads=1), InterpreterPool(data, whole.threads)
        return lambda tensor: (on_patches if tensor.shape[1] == side else on_maps).run(tensor)

    quantisation = {str(output.index): Quantisation(output.scale, output.zero) for output in model.outputs}
    heads = SparseHeads(plan, open_branch, quantisation)
    trunk = InterpreterPool(
        cut(whole.data, plan.trunk), whole.threads, whole.takes_pairs, joins_rows=model.is_ours
    )
    # Each fetch is a copy, so only the levels that have cells fetch their feature maps.
    return lambda image, cutoff: trunk.run_and_read(image, lambda fetch: heads.cells(fetch, cutoff))


def outline(model: LitertModel) -> GraphOutline:
    """Describe the operators of `model` for the planner."""
    constants = {index for index, tensor in enumerate(model.tensors) if tensor.is_constant}
    nodes = []
    for operator in model.operators:
        weights = [index for index in operator.inputs if index in constants]
        inputs = [index for index in operator.inputs if index not in constants]
        if not inputs:  # such as float16 weights being widened
            constants.update(operator.outputs)
        reach = _reach(model, operator, weights) if inputs and len(model.data) <= _MOST_BYTES else None
        nodes.append(OutlineNode(_names(inputs), _names(operator.outputs), reach, _names(weights)))
    return GraphOutline(str(model.inputs[0].index), nodes, channels_last=True)


def _names(indices: Iterable[int]) -> list[str]:
    """Name tensors for the planner."""
    return [str(index) for index in indices]


def _reach(model: LitertModel, operator: StoredOperator, weights: list[int]) -> int | None:
    """Give `OutlineNode.reach`, for an operator whose constant inputs are `weights`."""
    if operator.code not in (CONV_2D, DEPTHWISE_CONV_2D) or not weights:
        per_channel = all(math.prod(model.tensors[index].shape[:-1]) == 1 for index in weights)
        return 0 if operator.code in _ELEMENTWISE and per_channel else None
    window = model.window_of(operator)
    is_centred = window.kernel == (1, 1) or window.pads_same
    return (
        max(window.kernel, default=1) // 2
        if is_centred and window.strides == window.dilations == (1, 1)
        else None
    )
