"""`detsdk detect`."""

import re
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import click
import cv2

from detsdk import Detections, Detector, align_faces, blur_faces, detect_many, detect_video, load_image
from detsdk.arrays import Array, Size
from detsdk.cli import options
from detsdk.cli.sources import Sources, is_video
from detsdk.cli.terminal import progress, say, say_json, table
from detsdk.errors import ImageError, OptionError
from detsdk.media.image import save_image
from detsdk.outputs import OutputFolder
from detsdk.tasks.result_file import FORMATS, ResultFile
from detsdk.tasks.video import VideoSource
from detsdk.tasks.video_writer import VideoWriter

_SELECTION = ("confidence", "iou", "max_detections", "classes", "agnostic", "multi_label", "tile")


@click.command()
@click.argument("model")
@click.argument("arguments", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--confidence", type=float, default=0.25, show_default=True)
@click.option("--iou", type=float, default=0.45, show_default=True)
@click.option("--max-detections", type=int, default=1000, show_default=True)
@click.option("--classes", metavar="A,B", help="Keep only these, by name or id.")
@click.option("--agnostic", is_flag=True, help="Let boxes of different classes suppress one another.")
@click.option("--multi-label", is_flag=True, help="Report every class of a box that passes.")
@options.tile
@click.option("--save", type=options.PATH, metavar="DIR", help="Save annotated pictures and videos here.")
@click.option("--blur", is_flag=True, help="With --save, blur what is found instead of outlining it.")
@click.option("--crops", type=options.PATH, metavar="DIR", help="Save aligned faces here.")
@click.option("--crop-size", callback=options.parse_size, default="112", show_default=True, metavar="N|WxH")
@click.option("--output", type=options.PATH, help="Write the results here instead of printing them.")
@click.option("--format", "output_format", type=click.Choice(FORMATS), help="For --output. Default: jsonl.")
@click.option("--resume", is_flag=True, help="Go on with an interrupted --output.")
@options.workers
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@options.loading
@options.as_json
def detect(
    model: str,
    arguments: tuple[str, ...],
    output: Path | None,
    output_format: str | None,
    resume: bool,
    **rest: Any,
) -> None:
    """Find objects in images, folders of images, videos, camera numbers and stream addresses."""
    if rest["blur"] and not rest["save"]:
        raise click.UsageError("--blur needs --save DIR.")
    if (resume or output_format) and not output:
        raise click.UsageError("--format and --resume need --output.")
    sources = Sources(arguments, [folder for folder in (rest["save"], rest["crops"]) if folder])
    with ExitStack() as opened:
        detector = opened.enter_context(Detector.load(model, **options.take(rest, options.LOADING)))
        if rest["crops"] and detector.spec.landmarks != 5:
            raise OptionError("--crops needs five landmarks. Use a face model, such as face-starter.")
        if detector.runtime.emulates:
            say(f"Running {detector.runtime}.", err=True)
        if rest["classes"] is not None:
            words = [word.strip() for word in rest["classes"].split(",")]
            rest["classes"] = [int(w) if w.isdecimal() and w not in detector.spec.names else w for w in words]
        selection = options.take(rest, _SELECTION)
        results = None
        if output:
            chosen = output_format or "jsonl"
            results = opened.enter_context(
                ResultFile(output, detector, chosen, resume=resume, root=sources.root, **selection)
            )
        job = _Job(detector, sources, selection, results, **rest)
        job.run()
    if job.failures:
        raise click.ClickException(f"{job.failures} source{'s' * (job.failures > 1)} could not be read.")


@dataclass
class _Job:
    detector: Detector
    sources: Sources
    selection: dict[str, Any]
    results: ResultFile | None
    save: Path | None
    blur: bool
    crops: Path | None
    crop_size: int | Size
    workers: int
    scheduler: str | None
    as_json: bool
    failures: int = 0
    _folders: dict[Path, OutputFolder] = field(init=False)

    def __post_init__(self) -> None:
        self._folders = {folder: OutputFolder(folder) for folder in (self.save, self.crops) if folder}

    def run(self) -> None:
        for moving, group in groupby(self.sources.arguments, is_video):
            if not moving:
                self._images([argument for argument in group if isinstance(argument, Path)])
                continue
            for argument in group:
                try:
                    self._video(argument)
                except ImageError as error:
                    self._report(error)

    def _images(self, arguments: list[Path]) -> None:
        def waiting() -> Any:
            paths = (path for argument in arguments for path in self.sources.images(argument))
            return (path for path in paths if not self._is_finished(path))

        for argument in arguments:
            if not any(self.sources.images(argument)):
                self._report(ImageError(f"There are no images in {argument}."))
            if videos := self.sources.videos_within(argument):
                say(f"Skipping {videos} video(s) in {argument}: a video must be named itself.", err=True)
        if self.results:
            self.results.check_names(path for argument in arguments for path in self.sources.images(argument))
        spread: dict[str, Any] = {"workers": self.workers, "scheduler": self.scheduler}
        with closing(detect_many(self.detector, waiting(), **spread, **self.selection)) as results:
            for result in progress(results, sum(1 for _ in waiting())):
                if result.detections is None:
                    self._report(result.error)
                    continue
                if self.save or self.crops:
                    image = load_image(result.source)
                    self._save_crops(result.source, "", image, result.detections)
                if self.save:
                    path = self._picture_path(self.save, result.source)
                    with self._folders[self.save].writing(path, result.source, self._recipe) as scratch:
                        save_image(scratch, self._picture(image, result.detections))
                if not (self.results and self.results.is_done(result.source)):
                    self._emit(result.to_dict(), result.detections)

    @property
    def _recipe(self) -> str:
        return "blurred" if self.blur else "annotated"

    def _picture_path(self, folder: Path, source: Path) -> Path:
        ending = "" if cv2.haveImageWriter(f"a{source.suffix}") else ".png"
        return self.sources.destination(folder, source, ending)

    def _is_finished(self, source: Path) -> bool:
        """Its line alone is not enough: the first run may have saved no picture, or not blurred it."""
        if not (self.results and self.results.is_done(source)):
            return False
        wanted = []
        if self.save:
            wanted.append((self.save, self._picture_path(self.save, source), self._recipe))
        if self.crops:
            first = self.sources.destination(self.crops, source, ".face0.png")
            wanted.append((self.crops, first, str(self.crop_size)))
        for folder, path, _ in wanted:
            self._folders[folder].vouch_for(path, source)
        return all(self._folders[folder].is_current(path, source, recipe) for folder, path, recipe in wanted)

    def _video(self, argument: Path | str | int) -> None:
        with ExitStack() as opened:
            video = opened.enter_context(VideoSource(argument))
            path = (
                argument
                if isinstance(argument, Path)
                else self.sources.root / re.sub(r"\W+", "_", video.name)
            )
            writer, written = None, 0
            if self.save:
                ending = "" if path.suffix.lower() in (".mp4", ".avi") else ".mp4"
                saved = self.sources.destination(self.save, path, ending)
                saving = self._folders[self.save].writing(saved, path, self._recipe)
                scratch = saving.__enter__()
                # An interrupted video is kept, unless that would replace a finished one.
                opened.push(lambda *failure: saving.__exit__(*(failure if saved.exists() else [None] * 3)))
                writer = opened.enter_context(VideoWriter(scratch, video.fps))
            for frame in progress(
                detect_video(self.detector, video, **self.selection), video.length, "frame"
            ):
                if writer:
                    picture = self._picture(frame.image, frame.detections)
                    for _ in range(frame.index + 1 - written):  # in place of dropped frames, to keep the pace
                        writer.write(picture)
                    written = frame.index + 1
                if video.live or not (self.results and self.results.is_done(video.name, frame.index)):
                    self._save_crops(path, f".{frame.index:06}", frame.image, frame.detections)
                    self._emit({"source": video.name, **frame.to_dict()}, frame.detections)

    def _picture(self, image: Array, found: Detections) -> Array:
        return blur_faces(image, found) if self.blur else found.draw(image)

    def _save_crops(self, source: Path, frame: str, image: Array, found: Detections) -> None:
        if self.crops:
            # The first is written last, so that it stands for all of them when a job is resumed.
            for index, crop in reversed(list(enumerate(align_faces(image, found, self.crop_size)))):
                path = self.sources.destination(self.crops, source, f"{frame}.face{index}.png")
                if self.results and self.results.is_done(source):
                    self._folders[self.crops].vouch_for(path, source)
                with self._folders[self.crops].writing(path, source, str(self.crop_size)) as scratch:
                    save_image(scratch, crop)

    def _emit(self, record: dict[str, Any], found: Detections) -> None:
        if self.detector.runtime.emulates:
            record["runtime"] = str(self.detector.runtime)
        if self.results:
            self.results.write(record)
        if self.as_json:
            say_json(record)
        elif not self.results:
            moment = f" frame {record['frame']} ({record['time']:.2f} s)" if "frame" in record else ""
            say(f"{record['source']}{moment}: {len(found)} found{_rows(found)}")

    def _report(self, error: ImageError | None) -> None:
        self.failures += 1
        if self.results:
            self.results.write({"error": str(error)})
        say(f"Error: {error}", err=True)


def _rows(found: Detections) -> str:
    rows = [
        (name, f"{score:.3f}", *(f"{side:.0f}" for side in box))
        for name, score, box in zip(found.class_name, found.confidence, found.xyxy, strict=True)
    ]
    return "\n" + table([("CLASS", "SCORE", "LEFT", "TOP", "RIGHT", "BOTTOM"), *rows], "  ") if rows else ""
