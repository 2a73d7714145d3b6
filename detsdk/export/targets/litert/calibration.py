"""Runs the float32 graph on LiteRT, to see what its tensors hold."""

from collections.abc import Iterable
from dataclasses import replace

from detsdk.arrays import Array
from detsdk.backends.litert.program import Program
from detsdk.export.targets.litert.file import serialised
from detsdk.export.targets.litert.graph import Graph, Tensor
from detsdk.graph.ranges import Observed


def observe(graph: Graph, tensors: list[Tensor], inputs: Iterable[Array]) -> dict[Tensor, Observed]:
    """Memory does not grow with the number of inputs."""
    inner = [tensor for tensor in tensors if tensor is not graph.input]
    program = Program(serialised(replace(graph, outputs=inner, any_canvas=False)), threads=1)
    seen = {tensor: Observed() for tensor in (graph.input, *inner)}
    for pixels in inputs:
        for observed, values in zip(seen.values(), (pixels, *program.run(pixels)), strict=True):
            observed.add(values, channel_axis=-1)
    return seen
