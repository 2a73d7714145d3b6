"""Describes a Caffe model or a .wk file, even one that cannot run here."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from detsdk.errors import ModelFileError
from detsdk.nnie.caffe.net import Net, read_prototxt, read_weights, weights_beside
from detsdk.nnie.caffe.shapes import Step, top_shapes, trace
from detsdk.nnie.limits import find_problems
from detsdk.nnie.wk import read_header


def describe(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".wk":
        header = read_header(path)
        return {"file": "wk", **asdict(header), "chips": header.chips}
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


def render(description: dict[str, Any]) -> str:
    lines = _wk_lines(description) if description["file"] == "wk" else _caffe_lines(description)
    return "\n".join(lines)


def _wk_lines(wk: dict[str, Any]) -> Iterable[str]:
    runs_on = "the functional simulator" if wk["for_simulator"] else "the chip"
    yield f"Compiled for NNIE {wk['nnie_version']} ({wk['chips']}), to run on {runs_on}. Its checksum is right."
    yield f"It needs {wk['temporary_bytes']:,} bytes of temporary memory."
    yield f"Segment 1 of {wk['segments']}, of type {wk['network']}:"
    ends = [(role, node) for role in ("input", "output") for node in wk[f"{role}s"]]
    yield from _columns([(role, node["name"], node["kind"], _sides([node["shape"]])) for role, node in ends])


def _caffe_lines(net: dict[str, Any]) -> Iterable[str]:
    rows = [("LAYER", "TYPE", "SHAPE", "WEIGHTS")]
    rows += [(item["name"], "Input", _sides([item["shape"]]), "") for item in net["inputs"]]
    rows += [
        (layer["name"], layer["type"], _sides(layer["shapes"]) or "?", _sides(layer["weights"]))
        for layer in net["layers"]
    ]
    yield from _columns(rows)
    outputs = ", ".join(item["name"] for item in net["outputs"])
    yield f"{len(net['layers'])} layers, {net['parameters']:,} parameters. Outputs: {outputs}"
    for heading, lines in (
        ("The weights do not load:", net["weight_faults"]),
        ("nnie_mapper would reject:", [f"{item['layer']}: {item['reason']}" for item in net["rejected"]]),
        ("nnie_mapper may object to:", [f"{item['layer']}: {item['reason']}" for item in net["doubtful"]]),
    ):
        if lines:
            yield from (heading, *(f"  {line}" for line in lines))
    if not net["rejected"]:
        yield "It breaks none of the limits of NNIE that detsdk knows."


def _sides(shapes: Iterable[Sequence[int]]) -> str:
    return ", ".join("x".join(map(str, shape)) for shape in shapes)


def _columns(rows: Sequence[Sequence[str]]) -> Iterable[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return (("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)
