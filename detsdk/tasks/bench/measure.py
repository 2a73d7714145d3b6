"""The child process of a benchmark: reads a request from stdin, and writes one row to the file that it names."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from detsdk.arrays import Array
from detsdk.detector import Detector
from detsdk.errors import DetsdkError
from detsdk.extras import require
from detsdk.formats.identity import model_files
from detsdk.media.image import load_image
from detsdk.pipeline.select import Selection
from detsdk.verification.compare import compare, precision_of

STAGES = ("preprocess", "inference", "postprocess")
_WARM_UP_RUNS = 3


def measure(request: dict[str, Any]) -> dict[str, Any]:
    image = load_image(request["image"])
    size = request["size"] and (
        tuple(request["size"]) if isinstance(request["size"], list) else request["size"]
    )
    cv2.setNumThreads(request["threads"])
    started = time.perf_counter()
    detector = Detector.from_file(
        request["path"], threads=request["threads"], size=size, device=request["device"]
    )
    load_seconds = time.perf_counter() - started

    milliseconds = stage_milliseconds(detector, image, request["runs"])
    timings = dict(zip((*STAGES, "total"), (*milliseconds.T, milliseconds.sum(axis=1)), strict=True))

    runtime = detector.runtime
    files = model_files(detector.path)
    row = {
        "backend": runtime.emulates or runtime.name,
        "emulated": runtime.emulates is not None,
        "runtime": str(runtime),
        "version": runtime.version,
        "device": runtime.device,
        "threads": runtime.threads,
        "precision": precision_of(detector),
        "canvas": detector.preprocess(image)[1].canvas,
        "load_ms": round(load_seconds * 1000, 1),
        **{f"{stage}_ms": _spread(times) for stage, times in timings.items()},
        "images_per_second": round(1000 / timings["total"].mean(), 2),
        "peak_memory_mb": round(peak_memory() / 1e6, 1),  # read before the reference is loaded
        "file_mb": round(sum(path.stat().st_size for path in files) / 1e6, 2),
        "detections": len(detector.detect(image)),
    }
    with Detector.from_file(request["reference"], threads=1) as reference:
        if reference.spec.size and detector.spec.size not in (None, reference.spec.size):
            return row | {"agreement": None}  # on two canvases they cannot be compared
        return row | {"agreement": compare(reference, detector, [Path(request["image"])]).to_dict()}


def stage_milliseconds(detector: Detector, image: Array, runs: int) -> Array:
    """A row for each run, and a column for each of STAGES."""
    clock, selection = [], Selection.of(detector.spec)
    for _ in range(_WARM_UP_RUNS + runs):
        ticks = [time.perf_counter()]
        tensor, letterbox = detector.preprocess(image)
        ticks.append(time.perf_counter())
        outputs = detector.forward(tensor, selection.confidence)
        ticks.append(time.perf_counter())
        detector.postprocess(outputs, letterbox, selection)
        clock.append([*ticks, time.perf_counter()])
    return np.diff(clock[_WARM_UP_RUNS:]) * 1000


def _spread(times: Any) -> dict[str, float]:
    return dict(
        zip(("median", "p95", "p99"), np.percentile(times, [50, 95, 99]).round(3).tolist(), strict=True)
    )


def peak_memory() -> int:
    """The most bytes that were ever resident."""
    if sys.platform == "linux":  # getrusage would include the parent's peak here
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    if sys.platform == "win32":
        return require("psutil", "bench").Process().memory_info().peak_wset
    usage = require("resource", "bench")
    return usage.getrusage(usage.RUSAGE_SELF).ru_maxrss


def main() -> None:
    request = json.load(sys.stdin)
    try:
        row = measure(request)
    except DetsdkError as error:
        row = {"error": str(error)}
    Path(request["row"]).write_text(json.dumps(row))
