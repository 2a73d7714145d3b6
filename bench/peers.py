"""Times detsdk and what people run today, from a 720p frame to boxes, each in a process of its own."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from bench.timing import race
from bench.workspace import Workspace
from detsdk.evaluation.charts import figure_file

HERE = Path(__file__).parent
STARTS = 3
Subject = tuple[str, str, str, str, Path, list[str]]
"""Name, canvas, Python, kind, model and packages."""


def table(
    workspace: Workspace, subjects: list[Subject], chart: Path | None = None
) -> Iterator[tuple[object, ...]]:
    yield "Run by", "Canvas", "Found", "ms", "Relative time", "First detection, s", "Installed, MB"
    commands = _commands(subjects, workspace.frame)
    first = [np.median([_seconds_to_first_answer(command) for _ in range(STARTS)]) for command in commands]
    found, times = timed(workspace, subjects)
    for (name, canvas, python, _, _, packages), count, ms, seconds in zip(
        subjects, found, times, first, strict=True
    ):
        size = subprocess.check_output([python, HERE / "installed_size.py", *packages], text=True).strip()
        yield name, canvas, count, f"{ms:.1f}", f"{ms / times[0]:.2f}", f"{seconds:.2f}", size
    if chart:
        _save_chart(
            chart,
            {f"{name}, {canvas}": ms for (name, canvas, *_), ms in zip(subjects, times, strict=True)},
        )


def timed(
    workspace: Workspace, subjects: list[Subject], image: Path | None = None
) -> tuple[list[int], list[float]]:
    """How many objects each subject finds in `image` or the frame, and its median milliseconds, as they take turns."""
    with ExitStack() as running:
        asks = [
            partial(_ask, running.enter_context(_started(command)))
            for command in _commands(subjects, image or workspace.frame)
        ]
        return [ask() for ask in asks], race(asks, workspace.rounds)


def _commands(subjects: list[Subject], image: Path) -> list[list[object]]:
    return [[python, HERE / "peer.py", kind, model, image] for _, _, python, kind, model, _ in subjects]


def _started(command: list[object]) -> subprocess.Popen[bytes]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(list(map(str, command)), bufsize=0, **pipes)


def _ask(process: subprocess.Popen[bytes]) -> int:
    process.stdin.write(b"\n")
    if answer := process.stdout.readline():
        return int(answer)
    raise RuntimeError(f"This failed; run it to see why: {' '.join(process.args)}")


def _seconds_to_first_answer(command: list[object]) -> float:
    started = time.perf_counter()
    with _started(command) as process:
        _ask(process)
        return time.perf_counter() - started


def _save_chart(path: Path, times: dict[str, float]) -> None:
    names = sorted(times, key=times.__getitem__, reverse=True)
    with figure_file(path, (8, 4.6), "bench") as axes:
        colours = ["#1b9e77" if name.startswith("detsdk") else "#a0a0a0" for name in names]
        axes.bar_label(
            axes.barh(names, [times[name] for name in names], color=colours), fmt="%.1f", padding=4
        )
        axes.set(xlabel="Median milliseconds, one thread", title="YOLO11n: a 1280x720 frame to boxes")
        axes.margins(x=0.1)
