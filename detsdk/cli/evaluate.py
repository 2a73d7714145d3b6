"""`detsdk eval`."""

from pathlib import Path
from typing import Any

import click

from detsdk import Detector, evaluate_coco, evaluate_wider
from detsdk.cli import options
from detsdk.cli.terminal import progress, say, say_json, table
from detsdk.errors import OutputError
from detsdk.formats.identity import model_files
from detsdk.outputs import refuse_to_overwrite
from detsdk.tasks.charts import check_chart_path

_SETTINGS = ("confidence", "iou", "max_detections", "multi_label", "tile", "workers")


@click.command("eval")
@click.argument("model")
@click.option("--coco", type=options.PATH, metavar="IMAGES", help="Score COCO mAP on this folder.")
@click.option("--wider", type=options.PATH, metavar="IMAGES", help="Score WIDER FACE AP on this folder.")
@click.option(
    "--labels", type=options.PATH, required=True, help="COCO JSON, or a folder of YOLO text or .mat files."
)
@click.option(
    "--curves", type=options.PATH, metavar="FILE", help="Save precision-recall curves: a chart or .json."
)
@click.option("--confidence", type=float, help="Default: the protocol's.")
@click.option("--iou", type=float, help="Default: the protocol's.")
@click.option("--max-detections", type=int, help="Default: the protocol's.")
@click.option("--multi-label/--best-class", default=None, help="Default: the protocol's.")
@options.tile
@options.workers
@options.loading
@options.as_json
def evaluate(
    model: str,
    coco: Path | None,
    wider: Path | None,
    labels: Path,
    curves: Path | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """Score MODEL on labelled images, by upstream's protocol."""
    images = coco or wider
    if images is None or (coco and wider):
        raise click.UsageError("Give one of --coco and --wider.")
    square = rest["size"] is None
    with Detector.load(model, **options.take(rest, options.LOADING)) as detector:
        if curves:
            refuse_to_overwrite(curves, [labels, images, *model_files(detector.path)])
            if curves.exists() and curves.resolve().is_relative_to(images.resolve()):
                raise OutputError(f"Writing {curves} would overwrite an input. Choose another destination.")
            if curves.suffix.lower() != ".json":
                check_chart_path(curves, "eval")
        protocol = evaluate_coco if coco else evaluate_wider
        score = protocol(
            detector, images, labels, square=square, progress=progress, **options.take(rest, _SETTINGS)
        )
    if as_json:
        say_json(score.to_dict())
    else:
        say("  ".join(f"{name} {points:.2f}" for name, points in score.points.items()))
        say(table(list(score.protocol.items()), "  "))
    if curves:
        score.save_curves(curves)
