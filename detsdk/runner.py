"""Runner: a loaded backend and its spec, from image to detections."""

import copy
import logging
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from detsdk.arrays import Array, Cells, Size
from detsdk.backends.base import Backend, Runtime, SparseRequest, SparseRun
from detsdk.detections import Detections
from detsdk.errors import InferenceError
from detsdk.identify import parse_size, tensor_writer
from detsdk.media.image import ImageLike, picture_of
from detsdk.media.picture import Picture
from detsdk.options import checked_options
from detsdk.pipeline.decode import decode, screening
from detsdk.pipeline.letterbox import Letterbox, round_up
from detsdk.pipeline.limits import GraphLimits
from detsdk.pipeline.select import NO_LIMIT, Classes, Selection, select
from detsdk.spec import ModelSpec

log = logging.getLogger("detsdk")


class SparsePass(NamedTuple):
    """A run that computes the scores first, and the rest of the head only where they are high."""

    run: SparseRun
    spec: ModelSpec
    """What its cells hold. They are the head convolutions, even in a graph that goes on to decode them."""

    @classmethod
    def open(cls, backend: Backend, spec: ModelSpec) -> Self | None:
        """Ask the backend for one. None if the head or the runtime has nothing to gain."""
        is_possible = can_be_sparse(spec) and backend.input.shape[0] in (None, 1)
        run = backend.sparse(sparse_request(spec)) if is_possible else None
        return cls(run, spec) if run else None


class Runner:
    """Runs a loaded model on images. `Detector` adds loading, and verification uses this on unaccepted files."""

    def __init__(self, path: Path, backend: Backend, spec: ModelSpec, size: int | Size | None = None) -> None:
        self.path = path
        self.spec = spec
        self.size = _usable_size(spec, size)
        """The canvas, or the long side if the canvas follows the image."""
        self.backend = backend
        self._writer, self._limits = tensor_writer(backend, spec), GraphLimits(spec)
        self._sparse = SparsePass.open(backend, spec)

    @property
    def runtime(self) -> Runtime:
        """What really runs the model."""
        return self.backend.runtime

    @property
    def batch(self) -> int:
        """How many pictures `forward` is best given at once, with a confidence. It gives their outputs in turn."""
        return self.backend.batch if self._sparse else 1

    @checked_options
    def detect(
        self,
        image: ImageLike,
        confidence: float | None = None,
        iou: float = 0.45,
        max_detections: int = NO_LIMIT,
        classes: Classes = None,
        *,
        agnostic: bool = False,
        multi_label: bool = False,
    ) -> Detections:
        """Find the objects in one image.

        Args:
            image: A uint8 BGR, BGRA or grey array, a Pillow image, a path, an open file or encoded bytes.
            confidence: Keep the objects that score more than this. By default the spec's, which is 0.25 for YOLO.
            iou: Of two boxes that overlap by more than this, keep the surer.
            max_detections: Keep only this many of the best. By default there is no limit.
            classes: Keep only these, by id or by name.
            agnostic: Let boxes of different classes suppress one another.
            multi_label: Report every class of a box that passes, not just its best.
        """
        confidence = self.spec.confidence if confidence is None else confidence
        selection = Selection(confidence, iou, max_detections, classes, agnostic, multi_label)
        return self.search(picture_of(image), selection)

    def search(
        self, picture: Picture, selection: Selection, letterbox: Letterbox | None = None
    ) -> Detections:
        """Do what `detect` does. Given a `letterbox`, the picture stands for its source, whatever its own size is."""
        letterbox = letterbox or self.letterbox(picture.size)
        tensor = self._writer.write(picture.enough_for(letterbox.inner), letterbox)
        return self.postprocess(self.forward(tensor, selection.confidence), letterbox, selection)

    def preprocess(self, image: ImageLike) -> tuple[Array, Letterbox]:
        """Letterbox an image into the input tensor, as `detect` does. This thread's next call reuses the tensor."""
        picture = picture_of(image)
        letterbox = self.letterbox(picture.size)
        return self._writer.write(picture.enough_for(letterbox.inner), letterbox), letterbox

    def letterbox(self, size: Size) -> Letterbox:
        """Say where a picture of this size will lie on the canvas."""
        return Letterbox.fit(size, self.size, self.spec.alignment, self.spec.placement)

    def forward(self, tensor: Array, confidence: float | None = None) -> list[Any]:
        """Run the model on a batch of one, and return the spec's outputs.

        Given the `confidence` that will follow, it may compute only the cells that can reach it, as `Cells`.
        """
        if self._sparse and confidence is not None:
            return self._sparse.run(tensor, screening(self._sparse.spec, confidence)[1])
        batch = self.backend.input.shape[0] or 1
        outputs = self.backend.run(tensor if batch == 1 else np.repeat(tensor, batch, 0), self.spec.outputs)
        return outputs if batch == 1 else [output[:1] for output in outputs]

    def postprocess(self, outputs: list[Any], letterbox: Letterbox, selection: Selection) -> Detections:
        """Decode the outputs, apply NMS and map the boxes back to the image."""
        spec = self._sparse.spec if self._sparse and isinstance(outputs[0], Cells) else self.spec
        candidates = decode(outputs, spec, letterbox.canvas, selection.confidence)
        if not candidates.are_finite():
            raise InferenceError(
                f"{self.path.name} gives NaN or infinity for this picture. Its weights are damaged, or its values "
                "overflow at this precision: copy it again, or run it at fp32."
            )
        if spec.listed_classes:
            self._limits.check(selection, len(candidates.centre))
        return select(candidates, spec, letterbox, selection)

    def with_size(self, size: int | Size) -> Self:
        """Return this model at another `size`. The two share the loaded runtime, so closing one closes both."""
        resized = copy.copy(self)
        resized.size = _usable_size(self.spec, parse_size(size))
        return resized

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def close(self) -> None:
        """Free the runtime's memory and devices."""
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def can_be_sparse(spec: ModelSpec) -> bool:
    """True if the predictions are all in feature maps, with the same anchors a cell at every level."""
    is_even = len({len(spec.anchors_at(level)) for level in range(len(spec.strides))}) == 1
    return is_even and spec.storage.is_per_level and "AV" in spec.storage.order


def sparse_request(spec: ModelSpec) -> SparseRequest:
    """Describe a head of feature maps to the planner of sparse heads."""
    count, per_cell = len(spec.widths), len(spec.anchors_at(0))
    screen = spec.parts[screening(spec, 0)[0]]
    return SparseRequest(
        levels=tuple(
            spec.outputs[start : start + count] for start in range(0, len(spec.level_outputs), count)
        ),
        screen=screen.output,
        channels=tuple(spec.channels_of(screen, 0)),
        depths=tuple(spec.anchor_axis(at, per_cell) * width for at, width in enumerate(spec.widths)),
        channels_last=spec.storage.order.endswith("V"),
        maps=spec.outputs[len(spec.level_outputs) :],
    )


def _usable_size(spec: ModelSpec, asked: int | Size | None) -> int | Size:
    """Return the size nearest to `asked` that the model can run at, with a warning if that is another."""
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
