"""A score with all that is needed to reproduce it, and the run over images that both protocols share."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from detsdk.arrays import Array, Size
from detsdk.detections import Detections
from detsdk.detector import Detector
from detsdk.files import PathLike
from detsdk.formats.identity import model_digest
from detsdk.outputs import write_bytes
from detsdk.tasks.batch import detect_many
from detsdk.tasks.charts import figure_file

Progress: TypeAlias = Callable[[Iterable[Any], int], Iterable[Any]]
"""Wraps an iterable of the given length, as tqdm does."""


@dataclass(frozen=True)
class Score:
    points: dict[str, float]
    """Out of 100: `map` and `map50`, or `easy`, `medium` and `hard`."""
    protocol: dict[str, Any]
    curves: dict[str, tuple[Array, Array]]
    """Recall and precision."""

    def to_dict(self) -> dict[str, Any]:
        return {**{name: round(value, 3) for name, value in self.points.items()}, "protocol": self.protocol}

    def save_curves(self, path: PathLike) -> None:
        """As a chart, or as numbers if the name ends in .json."""
        if Path(path).suffix.lower() == ".json":
            numbers = {
                name: {"recall": recall.tolist(), "precision": precision.tolist()}
                for name, (recall, precision) in self.curves.items()
            }
            write_bytes(Path(path), json.dumps(numbers).encode())
            return
        with figure_file(Path(path), (6, 4.5), "eval") as axes:
            for name, (recall, precision) in self.curves.items():
                axes.plot(recall, precision, label=name)
            axes.set(
                xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02), title=self.protocol["model"]
            )
            axes.legend(frameon=False)


def on_square_canvas(detector: Detector) -> Detector:
    """As upstream scores its exports. Files of a fixed size and of any size are then comparable."""
    return detector.with_size((detector.size, detector.size)) if isinstance(detector.size, int) else detector


def detect_all(
    detector: Detector,
    paths: Sequence[Path],
    options: dict[str, Any],
    workers: int,
    progress: Progress | None,
) -> Iterator[tuple[Detections, Size]]:
    """An unreadable image is an error here, as leaving it out would change the score."""
    results: Iterable[Any] = detect_many(detector, paths, workers=workers, **options)
    for result in progress(results, len(paths)) if progress else results:
        if result.error:
            raise result.error
        yield result.detections, result.size


def protocol_of(detector: Detector, metric: str, images: int, options: dict[str, Any]) -> dict[str, Any]:
    size = detector.size
    return {
        "metric": metric,
        "images": images,
        "canvas": f"long side {size}, smallest padding" if isinstance(size, int) else f"{size[0]}x{size[1]}",
        **options,
        "model": detector.path.name,
        "sha256": model_digest(detector.path),
        "runtime": str(detector.runtime),
    }
