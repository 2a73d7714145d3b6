"""ONNX's messages without the `onnx` package, whose import takes longer than all the rest of loading a model.

Most of that time goes to ml_dtypes. The classes are onnx's own, from its generated module alone.
"""

import importlib.machinery
import importlib.util
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from detsdk.arrays import Array

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as messages
elif (_onnx := importlib.util.find_spec("onnx")) is None:
    # As on 32-bit ARM, where no file is read as a graph. Annotations must still have something to name.
    messages = type("Absent", (), {"__getattr__": lambda self, name: object})()
else:
    _folders = _onnx.submodule_search_locations
    _spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", _folders)
    messages = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(messages)

_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}  # the others have NumPy's names
# By ONNX's number for a type: its dtype, the field that lists it unless it is raw, and the dtype of that list.
_READABLE = {
    1: ("<f4", "float_data", "<f4"),
    6: ("<i4", "int32_data", "<i4"),
    7: ("<i8", "int64_data", "<i8"),
    10: ("<f2", "int32_data", "<u2"),
}


def tensor(array: Array, name: str) -> messages.TensorProto:
    """Make an initialiser from an array."""
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return messages.TensorProto(name=name, dims=array.shape, data_type=_type(array.dtype), raw_data=data)


def value_info(
    name: str, shape: Sequence[int | str | None] | None, dtype: Any = np.float32
) -> messages.ValueInfoProto:
    """Declare a graph's input or output. A side may be a number, a name or None, and the shape may be unknown."""
    info = messages.ValueInfoProto(name=name)
    info.type.tensor_type.elem_type = _type(np.dtype(dtype))
    if shape is not None:
        sides = info.type.tensor_type.shape
        sides.SetInParent()
        for side in shape:
            sides.dim.add(**{"dim_param" if isinstance(side, str) else "dim_value": side})
    return info


def node(kind: str, inputs: Sequence[str], output: str, name: str, **attributes: Any) -> messages.NodeProto:
    """Make a node with one output. Attributes are numbers, strings or lists of whole numbers."""
    made = messages.NodeProto(op_type=kind, input=inputs, output=[output], name=name)
    for key, value in attributes.items():
        if isinstance(value, str):
            made.attribute.add(name=key, type="STRING", s=value.encode())
        elif np.ndim(value):
            made.attribute.add(name=key, type="INTS", ints=value)
        elif isinstance(value, Integral):
            made.attribute.add(name=key, type="INT", i=int(value))
        else:
            made.attribute.add(name=key, type="FLOAT", f=value)
    return made


def attributes(made: messages.NodeProto) -> dict[str, Any]:
    """Read a node's attributes, of which only whole numbers and lists of them come out right."""
    return {item.name: list(item.ints) or item.i for item in made.attribute}


def _type(dtype: np.dtype) -> Any:
    """Give ONNX's code for a NumPy type."""
    return messages.TensorProto.DataType.Value(_TYPES.get(dtype.name, dtype.name.upper()))


def opset_of(model: messages.ModelProto) -> int:
    """Give the version of the standard operators that `model` uses, or 0 if it names none."""
    return next((item.version for item in model.opset_import if item.domain in ("", "ai.onnx")), 0)


def fed_inputs(graph: messages.GraphProto) -> list[messages.ValueInfoProto]:
    """List the inputs that a caller must give. Old files declare their weights as inputs too."""
    weights = {item.name for item in graph.initializer}
    return [item for item in graph.input if item.name not in weights]


class Constants:
    """Reads a graph's constants by name. A tensor that is computed, external or of a rare type gives None."""

    def __init__(self, graph: messages.GraphProto) -> None:
        self._held = {item.name: item for item in graph.initializer}
        self._held |= {
            made.output[0]: made.attribute[0].t for made in graph.node if made.op_type == "Constant"
        }

    def __call__(self, name: str) -> Array | None:
        held = self._held.get(name)
        if held is None or held.external_data or held.data_type not in _READABLE:
            return None
        dtype, field, listed_as = _READABLE[held.data_type]
        stored = held.raw_data or np.array(getattr(held, field), listed_as).tobytes()
        return np.frombuffer(stored, dtype).reshape(held.dims)

    def shape_of(self, name: str) -> tuple[int, ...]:
        """Give the shape of a constant of any type, or none if the tensor is computed."""
        return tuple(self._held[name].dims) if name in self._held else ()


class Wiring:
    """An index of which node makes each tensor of a graph."""

    def __init__(self, graph: messages.GraphProto) -> None:
        self._nodes = list(graph.node)
        self._producers = {
            name: index for index, made in enumerate(self._nodes) for name in made.output if name
        }
        self.constants = {item.name: item for item in graph.initializer}

    def ancestors(
        self, names: Iterable[str], goes_on: Callable[[messages.NodeProto], bool] = lambda made: True
    ) -> list[messages.NodeProto]:
        """The nodes that `names` come from, in the graph's order, not looking behind those that fail `goes_on`."""
        return sorted(self.walk_back(names, goes_on), key=lambda made: self._producers[made.output[0]])

    def walk_back(
        self, names: Iterable[str], goes_on: Callable[[messages.NodeProto], bool]
    ) -> list[messages.NodeProto]:
        """List the same nodes as `ancestors`, but depth first, in the order in which they are met."""
        pending, found = list(names)[::-1], {}
        while pending:
            index = self._producers.get(pending.pop())
            if index is not None and index not in found:
                found[index] = made = self._nodes[index]
                pending += tensors_read(made)[::-1] if goes_on(made) else ()
        return list(found.values())


def tensors_read(made: messages.NodeProto) -> list[str]:
    """List a node's inputs, and those of the nodes inside it: the branches of an If may read any tensor."""
    inner = (
        name for item in made.attribute if item.HasField("g") for n in item.g.node for name in tensors_read(n)
    )
    return [*made.input, *inner]


def extracted(
    model: messages.ModelProto, inputs: list[messages.ValueInfoProto], outputs: Sequence[str]
) -> messages.ModelProto:
    """Copy the part of `model` that computes `outputs` from `inputs`."""
    wiring, given = Wiring(model.graph), {item.name for item in inputs}
    nodes = wiring.ancestors(outputs, lambda node: given.isdisjoint(node.output))
    nodes = [node for node in nodes if given.isdisjoint(node.output)]
    read = dict.fromkeys(name for node in nodes for name in tensors_read(node))
    graph = messages.GraphProto(
        name=model.graph.name,
        node=nodes,
        input=inputs,
        output=[messages.ValueInfoProto(name=name) for name in outputs],
        initializer=[wiring.constants[name] for name in read if name in wiring.constants],
    )
    return messages.ModelProto(
        graph=graph,
        ir_version=max(model.ir_version, 4),
        opset_import=model.opset_import,
        functions=model.functions,
    )
