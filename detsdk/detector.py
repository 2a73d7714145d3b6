"""Detector: one model on one runtime, from image to detections."""

import copy
import logging
import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from detsdk import catalogue
from detsdk.arrays import Array, Cells, Size
from detsdk.backends import locate_model, open_backend, weights_of
from detsdk.backends.base import Backend, RunOptions, Runtime
from detsdk.backends.bundle import Bundle
from detsdk.detections import Detections
from detsdk.errors import OptionError
from detsdk.files import PathLike, sha256_of
from detsdk.identify import Given, adopt, embedded_spec, side_spec, survey, tensor_format
from detsdk.media.image import ImageLike, list_images, load_image
from detsdk.outputs import write_bytes
from detsdk.pipeline.decode import decode, decode_cells, logit_cutoff
from detsdk.pipeline.letterbox import Letterbox, round_up
from detsdk.pipeline.select import Classes, Selection, select
from detsdk.pipeline.tensor import TensorWriter
from detsdk.spec import ModelSpec, spec_path

log = logging.getLogger("detsdk")

_MOST_DEFAULT_THREADS = 4  # small detectors gain little from more, and often lose
_MOST_THREADS = 256
_FEWEST_GATED_VALUES = 24  # narrower heads cost less than gating them does


class Detector:
    """Make one with `from_file` or `pretrained`. It is safe to share between threads, and it pickles."""

    def __init__(self, path: Path, backend: Backend, spec: ModelSpec, size: int | Size | None) -> None:
        self.path = path
        self.spec = spec
        self.size = _usable_size(spec, size)
        """The canvas, or the long side if the canvas follows the image."""
        self.backend = backend
        self._writer = TensorWriter(tensor_format(backend, spec))
        self._bundle = Bundle(path)
        self._calibration: PathLike | None = None
        self._gated = _prepare_gate(backend, spec)

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        *,
        threads: int | None = None,
        size: int | Size | None = None,
        device: str = "cpu",
        anchors: Any = None,
        landmarks: int | None = None,
        names: Sequence[str] | PathLike | None = None,
        precision: str | None = None,
        calibration: PathLike | None = None,
    ) -> Self:
        """Load a model file or an export's folder. docs/api.md describes the options."""
        if not isinstance(path, str | os.PathLike):
            raise OptionError(f"The model must be a path, not {type(path).__name__}.")
        given = Given.parse(size, anchors, landmarks, names)
        model = locate_model(Path(path).absolute())
        spec = side_spec(model)
        if precision is None:
            precision = "bf16" if spec and spec.precision == "bf16" else "fp32"
        backend = open_backend(model, RunOptions(_thread_count(threads), str(device).lower(), precision))
        try:
            spec = spec or embedded_spec(model, backend)
            spec = adopt(spec, backend, given) if spec else survey(backend, given)
            detector = cls(model, backend, spec, given.size)
            detector._calibrate(calibration)
        except BaseException:
            backend.close()
            raise
        return detector

    @classmethod
    def pretrained(cls, name: str, **options: Any) -> Self:
        """Load a catalogue model, downloading it once if it does not ship with detsdk."""
        names = options.pop("names", None) or catalogue.lookup(name).names
        return cls.from_file(catalogue.fetch(name), names=names, **options)

    @classmethod
    def load(cls, model: PathLike, **options: Any) -> Self:
        """Load a catalogue name or a path, as the command line does."""
        if catalogue.is_catalogue_name(model):
            return cls.pretrained(str(model), **options)
        return cls.from_file(model, **options)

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

    def save_spec(self) -> Path:
        """Write the spec beside the model, so that later loads need neither a probe nor arguments."""
        weights = weights_of(self.path)
        spec = replace(self.spec, sha256=sha256_of(weights) if weights.is_file() else None)
        if isinstance(self.size, int):
            spec = replace(spec, long_side=self.size)
        write_bytes(spec_path(self.path), spec.to_json().encode())
        return spec_path(self.path)

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"Detector({self.path.name!r}, {len(self.spec.names)} classes, size={self.size}, {self.runtime})"
        )

    def loader(self, threads: int) -> Callable[[], Self]:
        """A function that loads this model again. It pickles with the model's files, so it works anywhere."""
        options = RunOptions(threads, self.runtime.device, self.runtime.precision)
        state = (self._bundle.pack(), self.path.name, options, self.spec, self.size, self._calibration)
        return partial(type(self)._unpickled, *state)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.loader(self.runtime.threads), ()

    @classmethod
    def _unpickled(
        cls,
        files: dict[str, bytes],
        name: str,
        options: RunOptions,
        spec: ModelSpec,
        size: int | Size,
        calibration: PathLike | None,
    ) -> Self:
        folder = tempfile.TemporaryDirectory(prefix="detsdk-")
        Bundle.unpack(files, Path(folder.name))
        path = Path(folder.name, name)
        detector = cls(path, open_backend(path, options), spec, size)
        weakref.finalize(detector.backend, folder.cleanup)
        detector._calibrate(calibration)
        return detector

    def _calibrate(self, folder: PathLike | None) -> None:
        if folder is not None:
            self.backend.calibrate(self.preprocess(image)[0].copy() for image in list_images(folder))
            self._calibration = Path(folder).resolve()
        elif self.backend.needs_calibration:
            raise OptionError(
                f"Emulating {self.runtime.precision} needs value ranges. "
                "Pass calibration= (--calibration) with a folder of 20 to 50 typical images."
            )


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _prepare_gate(backend: Backend, spec: ModelSpec) -> bool:
    """Nearly all that a wide head computes is thrown away, so let objectness say where the rest is needed."""
    width = spec.values_per_anchor
    plain = (spec.layout, spec.activation) == ("planes", "logits") and backend.input.shape[0] in (None, 1)
    if not plain or spec.anchors is None or width < _FEWEST_GATED_VALUES:
        return False
    return backend.prepare_gate(spec.outputs, range(4, width * len(spec.anchors[0]), width))


def _thread_count(threads: int | None) -> int:
    if threads is None:
        return min(usable_cpus(), _MOST_DEFAULT_THREADS)
    if not isinstance(threads, Integral) or not 1 <= threads <= _MOST_THREADS:
        raise OptionError(f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}.")
    return int(threads)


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
