"""Runs a model on generated pictures, to see what its outputs are."""

from functools import cached_property

import numpy as np

from detsdk.arrays import Array, Floats, Size
from detsdk.backends.base import Backend
from detsdk.errors import UnsupportedModelError
from detsdk.pipeline.generated import Scene, generated_scene, lone_shapes
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.tensor import TensorFormat, TensorWriter
from detsdk.spec import MAX_CANVAS_SIDE, ModelSpec

_TOTAL_PIXELS = 2_000_000
_FEWEST_PICTURES, _MOST_PICTURES = 3, 24


def tensor_format(backend: Backend, spec: ModelSpec | None = None) -> TensorFormat:
    """How to feed `backend`. Without a spec, the family's RGB / 255 applies."""
    given = backend.input
    if len(given.shape) != 4 or given.channels not in (1, 3):
        raise UnsupportedModelError(
            f"The model takes the shape {given.shape}, but a detector takes a batch of colour or grey images."
        )
    if any(side and side > MAX_CANVAS_SIDE for side in given.sides):
        raise UnsupportedModelError(
            f"The model's input {given.shape} is over the limit of {MAX_CANVAS_SIDE} a side."
        )
    as_bytes = given.dtype == np.uint8
    if spec is not None:
        return TensorFormat(spec.channel_order, spec.pixel_max, given.channels_last, as_bytes, spec.channels)
    if as_bytes and given.channels == 3 and not given.channel_order:
        raise UnsupportedModelError(
            "The model takes uint8 pixels and nothing states their channel order. Put its spec beside it."
        )
    return TensorFormat(given.channel_order or "rgb", 1, given.channels_last, as_bytes, given.channels)


class Probe:
    """A model's outputs at one canvas, without their batch axis. Pictures are run only when asked for."""

    def __init__(self, backend: Backend, canvas: Size, spec: ModelSpec | None = None) -> None:
        self.canvas = canvas
        self._backend = backend
        self._writer = TensorWriter(tensor_format(backend, spec))
        self._names = spec.outputs if spec else backend.output_names
        self.first = self._run(generated_scene(canvas, 0))

    @cached_property
    def runs(self) -> list[dict[str, Floats]]:
        count = _TOTAL_PIXELS // (self.canvas[0] * self.canvas[1])
        seeds = range(1, min(max(count + 1, _FEWEST_PICTURES), _MOST_PICTURES))
        return [self.first, *(self._run(generated_scene(self.canvas, seed)) for seed in seeds)]

    def runs_on_lone_shapes(self) -> list[tuple[Scene, dict[str, Floats]]]:
        scenes = (lone_shapes(self.canvas, seed) for seed in range(max(2, len(self.runs) // 2)))
        return [(scene, self._run(scene.picture)) for scene in scenes]

    def _run(self, picture: Array) -> dict[str, Floats]:
        batch = self._backend.input.shape[0] or 1
        tensor = self._writer.write(picture, Letterbox(self.canvas, self.canvas, self.canvas))
        outputs = self._backend.run(tensor.repeat(batch, axis=0), self._names)
        return {name: _first_image(output, batch) for name, output in zip(self._names, outputs, strict=True)}


def _first_image(output: Array, batch: int) -> Floats:
    output = np.asarray(output)
    if output.dtype.kind != "f" or output.shape[:1] != (batch,):
        return np.empty((*output.shape, 0), np.float32)  # matches no layout
    if not np.isfinite(output).all():
        raise UnsupportedModelError("The model's outputs hold NaN or infinity, so its weights are damaged.")
    return output[0].astype(np.float32, copy=False)
