"""Cuts off, as a file is read, an end that loses what the network found. It needs neither onnx nor onnx_ir."""

from collections.abc import Iterable

import numpy as np

from detsdk.graph.proto import Wiring, attributes, messages, node

CUT_KEY = "detsdk_cut"
"""The metadata entry that says where a graph was cut."""
_CHOICES = {"NonMaxSuppression", "TopK"}
_CONVOLUTIONS = {"Conv", "QLinearConv", "ConvInteger"}
_ROUNDINGS = {"QuantizeLinear", "DequantizeLinear"}
_RUINOUS_STEP = 0.1  # between two scores. Pixels make it over 0.5, and shares of the canvas about 0.004


def cut_lossy_tail(model: messages.ModelProto) -> None:
    """Leaves any other graph as it is."""
    graph = model.graph
    kinds = {made.op_type for made in graph.node}
    if not kinds & (_CHOICES | _ROUNDINGS) or any(item.external_data for item in graph.initializer):
        return
    wiring, ends = Wiring(graph), [item.name for item in graph.output]
    tail = _tail(wiring, ends)
    chooses = {made.op_type for made in tail} & _CHOICES
    if chooses and (table := _table_before_the_choice(wiring, ends, tail)):
        ends, where = [table], "cut before the graph's own choice of boxes"
    elif chooses:
        return
    else:
        where = ""
    if _crushes_scores(wiring, ends, tail) and (heads := _heads(wiring, tail)):
        ends = [_as_floats(graph, head) for head in heads]
        where = "cut at the heads, as the quantised decoding ruins the scores"
    if not where:
        return
    needed = {made.output[0] for made in Wiring(graph).ancestors(ends)}
    for index in reversed(range(len(graph.node))):
        if graph.node[index].output[0] not in needed:
            del graph.node[index]
    del graph.output[:], graph.value_info[:]
    graph.output.extend(messages.ValueInfoProto(name=name) for name in ends)
    notes = {entry.key: entry.value for entry in model.metadata_props} | {CUT_KEY: where}
    if chooses:
        notes["end2end"] = str(chooses == {"TopK"})
    del model.metadata_props[:]
    for key, value in notes.items():
        model.metadata_props.add(key=key, value=value)


def was_cut(model: messages.ModelProto) -> bool:
    return any(entry.key == CUT_KEY for entry in model.metadata_props)


def _tail(wiring: Wiring, ends: Iterable[str], stop: str | None = None) -> list[messages.NodeProto]:
    """The nodes from which values flow to `ends`, back to the head convolutions, which are among them."""
    return wiring.ancestors(
        ends, lambda made: not (made.op_type == "Shape" or stop in made.output or _is_head(wiring, made))
    )


def _is_head(wiring: Wiring, made: messages.NodeProto) -> bool:
    """Any convolution but the one that takes the mean of a box's bins, after their softmax."""
    if made.op_type not in _CONVOLUTIONS:
        return False
    moves = {*_ROUNDINGS, "DynamicQuantizeLinear", "Transpose", "Reshape"}
    before = wiring.ancestors(made.input[:1], lambda item: item.op_type in moves)
    return not any(item.op_type.endswith("Softmax") for item in before)


def _heads(wiring: Wiring, tail: list[messages.NodeProto]) -> list[messages.NodeProto]:
    return [made for made in tail if _is_head(wiring, made)]


def _table_before_the_choice(wiring: Wiring, ends: list[str], tail: list[messages.NodeProto]) -> str | None:
    """The last join that all the heads go through, which is the table of every prediction."""
    for join in reversed(tail):
        if join.op_type == "Concat" and attributes(join).get("axis"):  # a join of axis 0 fills up a batch
            table = join.output[0]
            chosen = any(made.op_type in (*_CHOICES, "NonZero") for made in _tail(wiring, [table]))
            if not chosen and not _heads(wiring, _tail(wiring, ends, stop=table)):
                return table
    return None


def _crushes_scores(wiring: Wiring, ends: list[str], tail: list[messages.NodeProto]) -> bool:
    """Whether probabilities end up on the coarse grid that pixels need."""
    scales = (
        wiring.constants.get(made.input[1])
        for made in tail
        if made.op_type in _ROUNDINGS and {made.input[0], made.output[0]} & {*ends}
    )
    steps = (
        step
        for scale in scales
        if scale is not None and scale.data_type == scale.FLOAT
        for step in scale.float_data or np.frombuffer(scale.raw_data[:4].ljust(4, b"\0"), "<f4")
    )
    return any(made.op_type.endswith("Sigmoid") for made in tail) and max(steps, default=0) > _RUINOUS_STEP


def _as_floats(graph: messages.GraphProto, head: messages.NodeProto) -> str:
    if head.op_type != "QLinearConv":
        return head.output[0]
    name = f"{head.output[0]}/floats"
    graph.node.append(node("DequantizeLinear", [head.output[0], *head.input[6:8]], name, name))
    return name
