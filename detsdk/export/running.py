"""Runs a graph that is still being worked on, and measures what its tensors hold."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx_ir as ir

from detsdk.arrays import Array
from detsdk.backends.base import Backend, RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.graph.edit import copy_of, is_feature_map, to_proto
from detsdk.graph.ranges import Observed
from detsdk.media.image import load_image
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.tensor import TensorWriter
from detsdk.spec import ModelSpec


def backend_for(model: ir.Model) -> Backend:
    return OrtBackend(to_proto(model).SerializeToString(), RunOptions(threads=1))


def calibrate(model: ir.Model, spec: ModelSpec, images: Iterable[Path]) -> dict[str, Observed]:
    """By name, the input and every feature map. Memory does not grow with the number of images."""
    exposed = copy_of(model)
    values = [exposed.graph.inputs[0], *(node.outputs[0] for node in exposed.graph)]
    exposed.graph.outputs.clear()
    exposed.graph.outputs.extend(filter(is_feature_map, values))
    seen = {str(value.name): Observed() for value in exposed.graph.outputs}
    backend = backend_for(exposed)
    for tensor in calibration_tensors(spec, images):
        for observed, output in zip(seen.values(), backend.run(tensor, list(seen)), strict=True):
            observed.add(output)
    return seen


def calibration_tensors(
    spec: ModelSpec, images: Iterable[Path], channels_last: bool = False
) -> Iterator[Array]:
    """Each is valid until the next."""
    writer = TensorWriter(spec, channels_last)
    for image in map(load_image, images):
        yield writer.write(image, Letterbox.for_image(image, spec.size or spec.long_side, spec))
