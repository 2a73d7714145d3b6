"""Small helpers over onnx-ir that rewrites and targets share."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript.rewriter import RewriteRule, RewriteRuleSet

from detsdk.arrays import Array, Size
from detsdk.errors import ExportError


def constant(value: ir.Value | None) -> Array | None:
    """The array that `value` holds, or None if it is computed."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def constant_input(node: ir.Node, index: int) -> Array | None:
    """Input `index` of `node`, or None if it is absent or computed."""
    return constant(node.inputs[index]) if index < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """A node's attribute as a plain value or a list, or `default`."""
    if name not in node.attributes:
        return default
    value = node.attributes[name].value
    return list(value) if isinstance(value, tuple | list) else value


def static_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """A tensor's shape, or None if any side is unknown."""
    shape = None if value is None else value.shape
    return shape.numpy() if shape is not None and shape.is_static() else None


def is_feature_map(value: ir.Value) -> bool:
    """True for a float32 tensor of four axes."""
    return value.dtype == ir.DataType.FLOAT and value.shape is not None and len(value.shape) == 4


def channel_joins(model: ir.Model) -> Iterator[tuple[ir.Node, list[ir.Value], list[int]]]:
    """Yield each inner concatenation of channels with its parts and their depths, if all of those are known."""
    for join in list(model.graph):
        if join.op_type != "Concat" or attribute(join, "axis") != 1 or join.outputs[0].is_graph_output():
            continue
        parts = [part for part in join.inputs if part]
        depths = [depth for part in parts if part.shape and isinstance(depth := part.shape[1], int)]
        if len(depths) == len(join.inputs):
            yield join, parts, depths


def new_constant(model: ir.Model, array: Array, name: str) -> ir.Value:
    """Add `array` to the graph as an initialiser, under a name that is not yet taken."""
    while name in model.graph.initializers:
        name = f"{name}_{len(model.graph.initializers)}"
    value = ir.val(name, const_value=ir.tensor(array, name=name))
    model.graph.register_initializer(value)
    return value


def insert(model: ir.Model, before: ir.Node | None, kind: str, *inputs: Any, **attributes: Any) -> ir.Value:
    """Add a node ahead of `before`, or at the end. Arrays among `inputs` become initialisers."""
    values = [
        item if isinstance(item, ir.Value | None) else new_constant(model, item, kind) for item in inputs
    ]
    node = ir.node(kind, values, attributes)
    if before is None:
        model.graph.append(node)
    else:
        model.graph.insert_before(before, node)
    return node.outputs[0]


def insert_if(
    model: ir.Model, condition: ir.Value, then: Callable[[], ir.Value], otherwise: Callable[[], ir.Value]
) -> ir.Value:
    """Add an If at the end. Each of the two branches adds nodes, and gives its result."""
    first, second = _subgraph(model, [], lambda: [then()]), _subgraph(model, [], lambda: [otherwise()])
    return insert(model, None, "If", condition, then_branch=first, else_branch=second)


def insert_loop(
    model: ir.Model,
    count: ir.Value,
    body: Callable[..., list[ir.Value]],
    *lists: ir.Value,
    goes_on: Callable[..., ir.Value] | None = None,
) -> Sequence[ir.Value]:
    """Add a Loop at the end, which runs `count` times, or until `goes_on` is false of the lists.

    `body` adds nodes. From a turn's number and the `lists` of integers, it gives their next values, and then any
    results to stack. The loop gives the last lists and those stacks.
    """
    number, condition = (ir.val(None, kind, ir.Shape([])) for kind in (ir.DataType.INT64, ir.DataType.BOOL))
    carried = [ir.val(None, ir.DataType.INT64, ir.Shape([None])) for _ in lists]

    def build() -> list[ir.Value]:
        results = body(number, *carried)
        return [goes_on(*results) if goes_on else insert(model, None, "Identity", condition), *results]

    graph = _subgraph(model, [number, condition, *carried], build)
    inputs = [count, new_constant(model, np.array(True), "Loop"), *lists]
    model.graph.append(loop := ir.node("Loop", inputs, {"body": graph}, num_outputs=len(graph.outputs) - 1))
    return loop.outputs


def _subgraph(model: ir.Model, inputs: list[ir.Value], build: Callable[[], list[ir.Value]]) -> ir.Graph:
    """Move the nodes that `build` adds into a graph of their own, whose outputs it gives."""
    start = len(model.graph)
    outputs, nodes = build(), list(model.graph)[start:]
    model.graph.remove(nodes)
    return ir.Graph(inputs, outputs, nodes=nodes, name="body")


def reduce_max(model: ir.Model, value: ir.Value, axis: int) -> ir.Value:
    """Add a ReduceMax at the end. Its axes are an attribute before opset 18, and an input from then on."""
    if model.opset_imports[""] < 18:
        return insert(model, None, "ReduceMax", value, axes=[axis])
    return insert(model, None, "ReduceMax", value, np.array([axis], np.int64))


def replace_output(node: ir.Node, value: ir.Value) -> None:
    """Let `value` stand wherever the output of `node` did, under that name. `tidy` then drops the node."""
    old = node.outputs[0]
    name, old.name = old.name, f"{old.name}_replaced"
    value.name, value.shape, value.type = name, old.shape, old.type
    ir.convenience.replace_all_uses_with(old, value, replace_graph_outputs=True)


def apply_rules(model: ir.Model, *rules: RewriteRule) -> None:
    """Apply pattern rewrites wherever they match, and tidy the graph."""
    RewriteRuleSet(list(rules)).apply_to_model(model)
    tidy(model)


def tidy(model: ir.Model) -> None:
    """Drop what no output needs, and make every name unique."""
    passes.TopologicalSortPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)


def set_size(model: ir.Model, size: Size | None, batch: int | str | None = None) -> None:
    """Fix or free the canvas, and work out the shape of every tensor again. The batch stays unless it is given."""
    graph = model.graph
    image = graph.inputs[0]
    assert image.shape is not None
    channels = 1 if image.shape[1] == 1 else 3
    image.shape = ir.Shape(
        [batch or image.shape[0], channels, *(("height", "width") if size is None else size[::-1])]
    )
    for node in graph:
        for value in node.outputs:
            value.shape = None
    # ONNX's inference does not follow a shape that is copied from a tensor, so it is shown that tensor itself.
    copies = {node: (node.inputs, like) for node in graph if (like := reshaped_like(node))}
    for node, (_, like) in copies.items():
        _restate(node, "Identity", [like])
    passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    for node, (inputs, _) in copies.items():
        _restate(node, "Reshape", inputs)


def reshaped_like(node: ir.Node) -> ir.Value | None:
    """The tensor whose shape `node` takes, if it is such a Reshape."""
    producer = node.inputs[1].producer() if node.op_type == "Reshape" and node.inputs[1] else None
    return (
        producer.inputs[0] if producer and producer.op_type == "Shape" and not producer.attributes else None
    )


def bake_shapes(model: ir.Model) -> None:
    """Give a constant shape to each Reshape that copies a tensor's. Needs a fixed canvas; the batch may stay free."""
    for node in model.graph:
        if (like := reshaped_like(node)) and like.shape is not None:
            node.replace_input_with(1, new_constant(model, np.array([0, *like.shape[1:]], np.int64), "shape"))
    tidy(model)


def _restate(node: ir.Node, kind: str, inputs: Sequence[ir.Value | None]) -> None:
    node.op_type = kind
    node.resize_inputs(len(inputs))
    for position, value in enumerate(inputs):
        node.replace_input_with(position, value)


def require_operators(model: ir.Model, supported: Collection[str], target: str) -> None:
    """Raise for the first node that is not among the `supported` operators."""
    for node in model.graph:
        if node.op_type not in supported or node.domain:
            raise unsupported(node, target)


def unsupported(node: ir.Node, target: str, reason: str = "has no such operator") -> ExportError:
    """Make the error that names a node which `target` cannot take."""
    return ExportError(
        f"Node {node.name} is of type {node.op_type}, and {target} {reason}. Export for another target, "
        "or replace that layer in the model."
    )


def to_proto(model: ir.Model, metadata: dict[str, str] | None = None) -> onnx.ModelProto:
    """Serialise the graph, with `metadata` as its only metadata."""
    proto = ir.to_proto(model)
    onnx.helper.set_model_props(proto, metadata or {})
    return proto


def copy_of(model: ir.Model) -> ir.Model:
    """Make an independent copy of a graph, with its shapes."""
    return ir.from_proto(ir.to_proto(model))


def set_outputs(model: ir.Model, values: Sequence[ir.Value], names: Sequence[str]) -> None:
    """Make `values` the graph's only outputs, under `names`, and drop what they do not need."""
    for old in model.graph.outputs:
        old.name = f"{old.name}_inner"
    model.graph.outputs.clear()
    model.graph.outputs.extend(values)
    for value, name in zip(values, names, strict=True):
        value.name, value.dtype = name, ir.DataType.FLOAT
    tidy(model)
