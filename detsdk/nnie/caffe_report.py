"""Describes a Caffe model: its layers, its weights, and what nnie_mapper would say to it."""

import math
from pathlib import Path
from typing import Any

from detsdk.errors import ModelFileError
from detsdk.nnie.caffe.net import Net, read_prototxt, read_weights, weights_beside
from detsdk.nnie.caffe.shapes import Step, top_shapes, trace
from detsdk.nnie.limits import find_problems


def describe_caffe(path: Path) -> dict[str, Any]:
    net = read_prototxt(path)
    caffemodel = _load_weights(path, net)
    steps = trace(net)
    shapes = top_shapes(steps)
    problems = find_problems(net)
    return {
        "file": "caffe",
        "inputs": [{"name": name, "shape": shape} for name, shape in net.inputs.items()],
        "outputs": [{"name": name, "shape": shapes.get(name)} for name in net.outputs],
        "layers": [_layer(step) for step in steps],
        "parameters": sum(math.prod(shape) for step in steps for shape in step.weights),
        "weight_faults": [caffemodel] if caffemodel else _weight_faults(steps),
        "rejected": [{"layer": item.layer, "reason": item.reason} for item in problems if item.certain],
        "doubtful": [{"layer": item.layer, "reason": item.reason} for item in problems if not item.certain],
    }


def _load_weights(prototxt: Path, net: Net) -> str | None:
    """Says why they are not loaded, if so. The layers are worth listing all the same."""
    caffemodel = weights_beside(prototxt)
    if caffemodel is None:
        return f"{prototxt.stem}.caffemodel is missing."
    try:
        read_weights(caffemodel, net)
    except ModelFileError as error:
        return str(error)
    return None


def _weight_faults(steps: list[Step]) -> list[str]:
    return [
        f"{step.layer.name}: {fault}" for step in steps if step.outputs and (fault := step.weights_fault())
    ]


def _layer(step: Step) -> dict[str, Any]:
    layer = step.layer
    return {
        "name": layer.name,
        "type": layer.kind,
        "bottoms": layer.bottoms,
        "tops": layer.tops,
        "shapes": step.outputs,
        "weights": step.weights,
    }
