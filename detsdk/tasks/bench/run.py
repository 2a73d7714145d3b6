"""`benchmark`: exports a model to each runtime, or takes files as they are, and measures each."""

import json
import logging
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from detsdk import catalogue
from detsdk.arrays import Size
from detsdk.detector import Detector, usable_cpus
from detsdk.errors import DetsdkError, OptionError
from detsdk.export import export_model
from detsdk.files import PathLike
from detsdk.media.image import load_image, save_image
from detsdk.options import checked_options
from detsdk.pipeline.generated import generated_scene
from detsdk.tasks.bench.report import Benchmark

log = logging.getLogger("detsdk")

_RUNTIMES = {"onnxruntime": ("onnx", ".onnx"), "ncnn": ("ncnn", ".param"), "mnn": ("mnn", ".mnn")}
"""Each backend's export target and file suffix."""
_CHILD = "from detsdk.tasks.bench.measure import main; main()"
_FRAME = (1280, 720)


@checked_options
def benchmark(
    models: PathLike | Sequence[PathLike],
    *,
    image: PathLike | None = None,
    runs: int = 50,
    threads: int = 1,
    size: int | Size | None = None,
    device: str = "cpu",
    precision: str | None = None,
    calibration: PathLike | None = None,
) -> Benchmark:
    """Time a model on each runtime, each in a process of its own.

    Args:
        models: One is exported to ONNX Runtime, ncnn and MNN. Several are measured as they are, and the
            first gives the reference detections.
        image: The picture to time. By default, a generated 1280x720 one.
        runs: Timed calls of each.
        threads: For each runtime.
        size: As `Detector.from_file` takes it, as is `device`.
        precision: To export one model at, with `calibration` if that needs typical images.
    """
    given = [models] if isinstance(models, str | os.PathLike) else list(models)
    if not given or runs < 1:
        raise OptionError("A benchmark needs a model, and runs of 1 or more.")
    if len(given) > 1 and (precision or calibration):
        raise OptionError(
            "Several files are measured as they are. Give one model to export it at a precision."
        )
    with Detector.load(given[0], threads=threads, size=size) as first:
        reference, is_export = first.path, first.spec.check is not None
    picture = generated_scene(_FRAME, 0) if image is None else load_image(image)

    with tempfile.TemporaryDirectory(prefix="detsdk-") as name:
        scratch = Path(name)
        save_image(scratch / "image.bmp", picture)
        request = {
            "image": str(scratch / "image.bmp"),
            "reference": str(reference),
            "row": str(scratch / "row.json"),
        }
        request |= {"runs": runs, "threads": threads, "size": size, "device": device}  # type: ignore[dict-item]
        if len(given) > 1:
            subjects: Iterator[dict[str, Any]] = map(_as_it_is, given)
        else:
            own = reference if is_export and not precision else None
            subjects = _on_each_runtime(
                reference, own, scratch, size=size, precision=precision, calibration=calibration
            )
        rows = [row if "error" in row else _measured(row, request) for row in subjects]

    conditions = {
        "model": reference.name,
        "image": "generated" if image is None else Path(image).name,
        "image_size": picture.shape[1::-1],
        "runs": runs,
        "machine": f"{platform.system()} {platform.machine()}, {usable_cpus()} CPUs",
        "python": platform.python_version(),
    }
    return Benchmark.ranked(conditions, rows)


def _as_it_is(model: Any) -> dict[str, Any]:
    suffixes = {suffix: backend for backend, (_, suffix) in _RUNTIMES.items()}
    row = {"backend": suffixes.get(Path(model).suffix.lower(), "unknown"), "file": Path(model).name}
    try:
        path = catalogue.model_path(model)
    except DetsdkError as error:
        return row | {"error": str(error)}
    return row | {"path": str(path.absolute())}


def _on_each_runtime(
    source: Path, own: Path | None, scratch: Path, **options: Any
) -> Iterator[dict[str, Any]]:
    """`own` is a file that detsdk has already exported, and so stands for its own runtime."""
    for backend, (target, suffix) in _RUNTIMES.items():
        native = source.suffix.lower() == suffix
        if native and own:
            yield _as_it_is(own)
            continue
        log.info("Exporting to %s", target)
        try:
            yield _as_it_is(export_model(source, target, scratch / target, **options).path)
        except DetsdkError as error:
            usable = native and not options["precision"]
            yield _as_it_is(source) if usable else {"backend": backend, "file": None, "error": str(error)}
    if source.suffix.lower() not in (".pt", *(suffix for _, suffix in _RUNTIMES.values())):
        yield _as_it_is(source)


def _measured(subject: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    """In its own process, so that runtimes' thread pools and memory cannot disturb one another."""
    log.info("Measuring %s", subject["file"])
    text = json.dumps(request | {"path": subject.pop("path")})
    done = subprocess.run([sys.executable, "-c", _CHILD], input=text, capture_output=True, errors="replace")
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        return subject | {"error": f"The process ended with status {done.returncode}. {last}".strip()}
    return subject | json.loads(Path(request["row"]).read_text())
