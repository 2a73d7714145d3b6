"""`detsdk bench`."""

import json
from pathlib import Path
from typing import Any

import click

from detsdk import benchmark
from detsdk.cli import options
from detsdk.cli.terminal import say, say_json, table
from detsdk.outputs import OutputFolder, refuse_to_overwrite
from detsdk.tasks.bench import Benchmark
from detsdk.tasks.bench.measure import STAGES
from detsdk.tasks.charts import check_chart_path

_REPORT = ("bench.json", "bench.png")
_HEADINGS = (
    "#", "BACKEND", "FILE", "PRECISION", "CANVAS", "LOAD", "PRE", "INFERENCE", "POST", "TOTAL", "IMAGES/S",
    "PEAK MB", "FILE MB", "AGREEMENT",
)  # fmt: skip


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--image", type=options.PATH, metavar="FILE", help="Default: a generated 1280x720 picture.")
@click.option("--runs", type=int, default=50, show_default=True)
@click.option("--threads", type=int, default=1, show_default=True)
@options.size
@options.device
@click.option("--precision", help="The precision to export at.")
@options.calibration
@click.option("--out", type=options.PATH, metavar="DIR", help="Write bench.json and bench.png here.")
@options.as_json
def bench(models: tuple[str, ...], out: Path | None, as_json: bool, **settings: Any) -> None:
    """Measure MODEL on ONNX Runtime, ncnn and MNN, or measure several files as they are."""
    folder = out and OutputFolder(out)
    if out and folder:
        for name in _REPORT:
            folder.check(out / name, "bench")
        check_chart_path(out / "bench.png", "bench")
        refuse_to_overwrite(out / "bench.png", filter(None, [settings["image"]]))
    result = benchmark(models, **settings)
    say_json(result.to_dict()) if as_json else say(_as_text(result))
    if out and folder:
        with folder.writing(out / "bench.json", "bench") as scratch:
            scratch.write_text(json.dumps(result.to_dict(), indent=2))
        with folder.writing(out / "bench.png", "bench") as scratch:
            result.save_chart(scratch)
    if all("error" in row for row in result.rows):
        raise click.ClickException("No backend could run the model.")


def _as_text(result: Benchmark) -> str:
    measured = [row for row in result.rows if "error" not in row]
    facts = result.conditions
    lines = [
        f"{facts['model']} on {facts['image']} ({'x'.join(map(str, facts['image_size']))}), {facts['runs']} runs; "
        f"{facts['machine']}. Milliseconds, as median / 95th percentile.",
        table([_HEADINGS, *map(_cells, measured)]),
        *dict.fromkeys(row["runtime"] for row in measured),
        *(f"{row['backend']}: not measured. {row['error']}" for row in result.rows if "error" in row),
    ]
    return "\n".join(lines)


def _cells(row: dict[str, Any]) -> list[object]:
    times = (row[f"{stage}_ms"] for stage in (*STAGES, "total"))
    return [
        row["rank"] or "-",
        row["backend"] + " (emulated)" * row["emulated"],
        row["file"],
        row["precision"],
        "x".join(map(str, row["canvas"])),
        f"{row['load_ms']:.0f}",
        *(f"{time['median']:.1f} / {time['p95']:.1f}" for time in times),
        f"{row['images_per_second']:.1f}",
        f"{row['peak_memory_mb']:.0f}",
        f"{row['file_mb']:.1f}",
        _verdict(row["agreement"]),
    ]


def _verdict(agreement: dict[str, Any] | None) -> str:
    if agreement is None:
        return "not compared: another canvas"
    verdict = f"{agreement['matched']}/{agreement['detections']}, {agreement['box_error'] or 0:.2g} px"
    return verdict if agreement["passed"] else f"DISAGREES: {verdict}"
