"""Detector: one model on one runtime, from image to detections."""

import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from detsdk import catalogue
from detsdk.arrays import Size
from detsdk.backends import locate_model, open_backend, weights_of
from detsdk.backends.base import Backend, RunOptions
from detsdk.backends.bundle import Bundle
from detsdk.errors import OptionError
from detsdk.files import PathLike, sha256_of
from detsdk.formats.identity import checksum_of
from detsdk.identify import Given, adopt, embedded_spec, stored_spec, survey
from detsdk.media.image import list_images
from detsdk.outputs import write_bytes
from detsdk.runner import Runner
from detsdk.spec import ModelSpec, spec_path
from detsdk.verification.integrity import insist_sound, precision_now

_MOST_DEFAULT_THREADS = 4  # small detectors gain little from more, and often lose
_MOST_THREADS = 256


class Detector(Runner):
    """Make one with `from_file` or `pretrained`. It is safe to share between threads, and it pickles."""

    def __init__(self, path: Path, backend: Backend, spec: ModelSpec, size: int | Size | None) -> None:
        super().__init__(path, backend, spec, size)
        self._bundle = Bundle(path)
        self._calibration: PathLike | None = None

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
        spec = stored_spec(model)
        unchanged = spec is None or insist_sound(model, spec)
        if precision is None:
            precision = "bf16" if spec and spec.precision == "bf16" else "fp32"
        backend = open_backend(model, RunOptions(_thread_count(threads), str(device).lower(), precision))
        try:
            if spec is None and (spec := embedded_spec(model, backend)):
                unchanged = insist_sound(model, spec)
            if spec and not unchanged:
                spec = replace(spec, precision=precision_now(spec, backend.stored_precision()))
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

    def save_spec(self) -> Path:
        """Write the spec beside the model, so that later loads need neither a probe nor arguments."""
        weights = weights_of(self.path)
        digest = sha256_of(weights) if weights.is_file() else None
        spec = replace(self.spec, sha256=digest, checksum=checksum_of(self.path))
        if isinstance(self.size, int):
            spec = replace(spec, long_side=self.size)
        write_bytes(spec_path(self.path), spec.to_json().encode())
        return spec_path(self.path)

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


def _thread_count(threads: int | None) -> int:
    if threads is None:
        return min(usable_cpus(), _MOST_DEFAULT_THREADS)
    if not isinstance(threads, Integral) or not 1 <= threads <= _MOST_THREADS:
        raise OptionError(f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}.")
    return int(threads)
