"""Runner: a loaded backend and its spec, from image to detections."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from detsdk.arrays import Array, Cells, Size
from detsdk.backends.base import Backend, Runtime
from detsdk.detections import Detections
from detsdk.identify import Given, tensor_format
from detsdk.media.image import ImageLike, load_image
from detsdk.pipeline.decode import decode, decode_cells, logit_cutoff
from detsdk.pipeline.letterbox import Letterbox, round_up
from detsdk.pipeline.select import Classes, Selection, select
from detsdk.pipeline.tensor import TensorWriter
from detsdk.spec import ModelSpec

log = logging.getLogger("detsdk")

_FEWEST_GATED_VALUES = 24  # narrower heads cost less than gating them does


class Runner:
    """What a `Detector` does once it is loaded. Verification uses it before a file has been accepted."""

    def __init__(self, path: Path, backend: Backend, spec: ModelSpec, size: int | Size | None = None) -> None:
        self.path = path
        self.spec = spec
        self.size = _usable_size(spec, size)
        """The canvas, or the long side if the canvas follows the image."""
        self.backend = backend
        self._writer = TensorWriter(tensor_format(backend, spec))
        self._gated = _prepare_gate(backend, spec)

    @property
    def runtime(self) -> Runtime:
        return self.backend.runtime

    def detect(
        self,
        image: ImageLike,
        confidence: float = 0.25,
        iou: float = 0.45,
        max_detections: int = 1000,
        classes: Classes = None,
        *,
        agnostic: bool = False,
        multi_label: bool = False,
    ) -> Detections:
        """Find objects in a uint8 BGR, BGRA or grey array, a Pillow image, a path or encoded bytes."""
        selection = Selection(confidence, iou, max_detections, classes, agnostic, multi_label)
        tensor, letterbox = self.preprocess(image)
        return self.postprocess(self.forward(tensor, confidence), letterbox, selection)

    def preprocess(self, image: ImageLike) -> tuple[Array, Letterbox]:
        """The first stage of `detect`. This thread's next call reuses the tensor."""
        pixels = load_image(image)
        letterbox = Letterbox.fit((pixels.shape[1], pixels.shape[0]), self.size, self.spec.alignment)
        return self._writer.write(pixels, letterbox), letterbox

    def forward(self, tensor: Array, confidence: float | None = None) -> list[Any]:
        """The second stage: the spec's outputs for a batch of one.

        Given the `confidence` that will follow, it may compute only the cells that can reach it, as `Cells`.
        """
        if self._gated and confidence is not None:
            return self.backend.run_gated(tensor, logit_cutoff(confidence))
        batch = self.backend.input.shape[0] or 1
        outputs = self.backend.run(tensor if batch == 1 else np.repeat(tensor, batch, 0), self.spec.outputs)
        return [output[:1] for output in outputs]

    def postprocess(self, outputs: Sequence[Any], letterbox: Letterbox, selection: Selection) -> Detections:
        """The last stage: decoding, NMS and mapping back."""
        decoder = decode_cells if isinstance(outputs[0], Cells) else decode
        rows = decoder(outputs, self.spec, letterbox.canvas, selection.confidence)
        return select(rows, self.spec, letterbox, selection)

    def with_size(self, size: int | Size) -> Self:
        """This model on another canvas. The two share the loaded runtime, so closing one closes both."""
        resized = copy.copy(self)
        resized.size = _usable_size(self.spec, Given.parse(size).size)
        return resized

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _prepare_gate(backend: Backend, spec: ModelSpec) -> bool:
    """Nearly all that a wide head computes is thrown away, so let objectness say where the rest is needed."""
    width = spec.values_per_anchor
    plain = (spec.layout, spec.activation) == ("planes", "logits") and backend.input.shape[0] in (None, 1)
    if not plain or spec.anchors is None or width < _FEWEST_GATED_VALUES:
        return False
    return backend.prepare_gate(spec.outputs, range(4, width * len(spec.anchors[0]), width))


def _usable_size(spec: ModelSpec, asked: int | Size | None) -> int | Size:
    if spec.size:
        if asked not in (None, spec.size, max(spec.size)):
            log.warning("The model runs at %dx%d only, so size=%s does not apply.", *spec.size, asked)
        return spec.size
    stride = spec.alignment
    if isinstance(asked, tuple):
        size: int | Size = (round_up(asked[0], stride), round_up(asked[1], stride))
    else:
        size = round_up(asked or spec.long_side, stride)
    if asked not in (None, size):
        log.warning(
            "size=%s is not a multiple of the stride %d, so the model runs at %s.", asked, stride, size
        )
    return size
