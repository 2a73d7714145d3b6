"""`export_model`: read the source, write the target, verify it, and only then move it into place."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detsdk.arrays import Size
from detsdk.detector import Detector
from detsdk.errors import DetsdkError, ExportError, IdentificationError, OptionError, VerificationError
from detsdk.export.placement import place
from detsdk.export.speed import median_milliseconds
from detsdk.export.stamp import open_unsealed, stamp, with_room
from detsdk.export.targets import Job, Target, Written, target_named
from detsdk.files import PathLike
from detsdk.formats.identity import BLANK_CHECKSUM, model_files
from detsdk.identify import Given
from detsdk.media.image import list_images, load_image
from detsdk.spec import ModelSpec
from detsdk.verification.agreement import Agreement
from detsdk.verification.compare import compare
from detsdk.verification.stored_check import make_check, run_check

_MOST_CALIBRATION_COMPARED = 16
_TIMED_ROUNDS = 7


@dataclass(frozen=True)
class Export:
    path: Path
    """The file to load."""
    files: list[Path]
    target: str
    spec: ModelSpec
    agreement: Agreement
    notes: tuple[str, ...]
    facts: dict[str, object]

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "files": [str(path) for path in self.files],
            "target": self.target,
            "layout": self.spec.layout,
            "precision": self.spec.precision,
            "size": self.spec.size,
            "verification": self.agreement.to_dict(),
            "notes": list(self.notes),
            **self.facts,
        }


def export_model(
    model: PathLike,
    to: str,
    out: PathLike,
    *,
    size: int | Size | None = None,
    layout: str | None = None,
    precision: str | None = None,
    calibration: PathLike | None = None,
    images: PathLike | None = None,
    anchors: Any = None,
    landmarks: int | None = None,
    names: Sequence[str] | PathLike | None = None,
) -> Export:
    """Export a checkpoint, an ONNX, Caffe or TNN file, or a catalogue model into the folder `out`.

    The result is verified on `images`, or on generated ones. docs/exporting.md describes the options.
    """
    target = target_named(to)
    # These need the [export] extra, which target_named has just found.
    from detsdk.export.graph import set_size
    from detsdk.export.source import read_source
    from detsdk.export.targets.onnx import save_onnx

    layout = _chosen("layout", layout, target.layouts, to)
    precision = _chosen("precision", precision, target.precisions, to)
    size = Given.parse(size).size
    if calibration is not None and precision not in target.calibrated:
        raise OptionError(f"Calibration images have no use for {to} at {precision}. Leave them out.")
    samples = () if calibration is None else tuple(list_images(calibration))
    photos = [] if images is None else list_images(images)
    quantised = precision in target.calibrated and not target.stores_float
    if quantised and not photos:  # generated pictures lie outside the calibrated ranges
        photos = list(samples[:_MOST_CALIBRATION_COMPARED])

    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="detsdk-")))

        def loaded(path: PathLike, **facts: Any) -> Detector:
            # One thread: the runs are few and small, and several models are open at once.
            return cleanup.enter_context(Detector.load(path, threads=1, **facts))

        try:
            original = loaded(model, anchors=anchors, landmarks=landmarks, names=names)
        except IdentificationError:
            if size is None:
                raise
            # The size asked for may be the only one that the source runs at.
            original = loaded(model, anchors=anchors, landmarks=landmarks, names=names, size=size)
        source = read_source(original)
        shared = loaded(save_onnx(source.graph, source.spec, scratch / "cut.onnx"))
        shared.path = original.path
        cutting = None if original.path.suffix.lower() == ".pt" else compare(original, shared, photos)
        if cutting:
            _insist(cutting, "Cut at its heads, the graph no longer matches its source")

        reference = shared.with_size(_canvas(size, source.spec, target, original.spec.size))
        lossy = precision != "fp32" and not target.stores_float
        spec = _export_spec(reference, layout, precision, lossy)
        set_size(source.graph, spec.size)
        (scratch / "staged").mkdir()
        written = target.write(
            Job(source.graph, spec, scratch / "staged", original.path.stem, Path(out), samples)
        )

        try:
            with open_unsealed(written.path) as draft:
                if draft.spec.checksum:
                    stamp(written.path, draft.spec, make_check(draft, reference.path.name) if lossy else None)
            result = loaded(written.path)
            agreement = compare(reference, result, photos, "fp32" if target.stores_float else precision)
        except DetsdkError as error:
            raise VerificationError(
                f"The {to} export does not run, so nothing was written. {error}"
            ) from error
        _insist(agreement, f"The {to} export does not match its source")
        _insist(run_check(result), f"The {to} export fails its own stored check")
        if cutting:
            agreement.add_errors(cutting)
        if quantised:
            written = _with_speed(written, reference, result, photos[0])
        result.close()

        inputs = [*model_files(original.path), *samples, *photos]
        files = place(written.path, Path(out), inputs)
    return Export(
        Path(out, written.path.name), files, to, result.spec, agreement, written.notes, written.facts
    )


def _chosen(option: str, asked: str | None, offered: tuple[str, ...], target: str) -> str:
    if asked not in (None, *offered):
        raise OptionError(f"The {target} target has no {option} {asked!r}. Choose {' or '.join(offered)}.")
    return asked or offered[0]


def _canvas(
    asked: int | Size | None, source: ModelSpec, target: Target, first_size: Size | None
) -> int | Size:
    if source.size and asked not in (None, source.size, max(source.size)):
        raise ExportError(
            f"The source's graph is bound to {source.size[0]}x{source.size[1]}. Leave the size out, "
            "or export from the .pt checkpoint."
        )
    size = source.size or asked or (target.fixed_size and first_size) or source.long_side
    return (size, size) if target.fixed_size and isinstance(size, int) else size


def _export_spec(reference: Detector, layout: str, precision: str, lossy: bool) -> ModelSpec:
    size, decoded = reference.size, layout == "decoded"
    check = make_check(reference, reference.path.name)
    return replace(
        reference.spec,
        layout=layout,
        activation="sigmoid" if decoded else "logits",
        outputs=("output",) if decoded else reference.spec.outputs,
        size=None if isinstance(size, int) else size,
        long_side=size if isinstance(size, int) else max(size),
        precision=precision,
        checksum=BLANK_CHECKSUM,
        check=with_room(check) if lossy else check,
    )


def _with_speed(written: Written, reference: Detector, result: Detector, photo: Path) -> Written:
    image = load_image(photo)
    times = median_milliseconds(
        [lambda: reference.detect(image), lambda: result.detect(image)], _TIMED_ROUNDS
    )
    before, after = (round(milliseconds, 2) for milliseconds in times)
    note = f"On one thread here it takes {after:.1f} ms, against {before:.1f} ms at fp32."
    speed = {"milliseconds": after, "fp32_milliseconds": before}
    return replace(written, notes=(note, *written.notes), facts={**written.facts, "speed": speed})


def _insist(agreement: Agreement, complaint: str) -> None:
    if not agreement.passed:
        raise VerificationError(f"{complaint}, so nothing was written. {' '.join(agreement.failures[:3])}")
