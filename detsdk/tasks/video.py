"""`detect_video`: a file, a camera or a stream, decoded while the model runs."""

import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import cv2

from detsdk.arrays import Array
from detsdk.detections import Detections
from detsdk.detector import Detector
from detsdk.errors import ImageError
from detsdk.files import PathLike
from detsdk.formats.video_container import is_cut_short
from detsdk.tasks.tiling import detect_function

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".flv", ".wmv"}
)
_EXACTLY_COUNTED = (".mp4", ".m4v", ".mov", ".avi")  # other containers only estimate their length
_WHOLE_ENOUGH = 0.5  # edit lists can hide many frames of a whole file
_FRAMES_AHEAD = 4
_TIMEOUT_MILLISECONDS = 15_000
_USUAL_FPS = 25.0


@dataclass(frozen=True)
class Frame:
    index: int
    """From 0, counting dropped frames too."""
    time: float
    """Seconds from the start of the file, or since the first frame of a live source."""
    image: Array
    detections: Detections

    def to_dict(self) -> dict[str, Any]:
        height, width = self.image.shape[:2]
        place = {"frame": self.index, "time": round(self.time, 4), "width": width, "height": height}
        return place | self.detections.to_dict()


def is_stream(source: object) -> bool:
    return isinstance(source, str) and re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", source) is not None


def opencv_name(path: Path) -> str:
    """Absolute, so that FFmpeg cannot take part of the name for a protocol."""
    name = os.fspath(path.absolute())
    if re.search("[\ud800-\udfff]", name):  # OpenCV crashes on these
        raise ImageError(f"The name {name!r} is not valid Unicode, which video files need. Rename it.")
    return name


class VideoSource:
    """Frames, read on a thread of their own. A live source keeps only its newest frame; a file keeps all."""

    def __init__(self, source: PathLike | int, live: bool | None = None) -> None:
        source = int(source) if isinstance(source, Integral) else source
        if not isinstance(source, int | str | os.PathLike):
            raise ImageError(f"A video must be a path, a camera index or a stream address, not {source!r}.")
        self._is_file = not isinstance(source, int) and not is_stream(source)
        self.name = _shown_name(source)
        """Safe to show: a stream's password and query are left out."""
        self._capture = _open(source, self.name)
        count, fps = (self._capture.get(key) for key in (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS))
        self.length = int(count) if count > 0 and not isinstance(source, int) else None
        self.fps = fps if 0 < fps <= 1000 else _USUAL_FPS
        self.live = (not self._is_file and self.length is None) if live is None else live
        self._frames: deque[tuple[int, float, Array]] = deque(maxlen=1 if self.live else None)
        self._changed = threading.Condition()
        self._read = 0
        self._ended = self._closing = False
        self._thread = threading.Thread(target=self._read_all, daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[tuple[int, float, Array]]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._frames or self._ended)
                if not self._frames:
                    break
                frame = self._frames.popleft()
                self._changed.notify_all()
            yield frame
        exact = self._is_file and Path(self.name).suffix.lower() in _EXACTLY_COUNTED
        too_few = self._read <= (_WHOLE_ENOUGH * self.length if exact and self.length else 0)
        if not self._closing and (too_few or (self._is_file and is_cut_short(Path(self.name)))):
            raise ImageError(
                f"{self.name} is truncated or damaged: it ends after {self._read} frames. Copy it again."
            )

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_all(self) -> None:
        started = None
        try:
            while not self._closing and (frame := self._capture.read())[0]:
                started = started or time.monotonic()
                seconds = (
                    time.monotonic() - started
                    if self.live
                    else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                )
                with self._changed:
                    self._changed.wait_for(lambda: len(self._frames) < _FRAMES_AHEAD or self._closing)
                    self._frames.append((self._read, seconds, frame[1]))
                    self._read += 1
                    self._changed.notify_all()
        finally:
            self._capture.release()
            with self._changed:
                self._ended = True
                self._changed.notify_all()


def detect_video(detector: Detector, source: PathLike | int | VideoSource, **options: Any) -> Iterator[Frame]:
    """Yield each frame of a file, a camera index or a stream address, with its detections.

    `options` are those of `detect`, and `tile`. Leaving the loop releases the source.
    """
    detect = detect_function(detector, **options)
    with source if isinstance(source, VideoSource) else VideoSource(source) as video:
        for index, seconds, image in video:
            yield Frame(index, seconds, image, detect(image))


def _shown_name(source: PathLike | int) -> str:
    if isinstance(source, int):
        return f"camera {source}"
    return re.sub(r"(?<=://).*@|\?.*", "", str(source)) if is_stream(source) else os.fspath(source)


def _open(source: PathLike | int, name: str) -> cv2.VideoCapture:
    if isinstance(source, int):
        capture, remedy = cv2.VideoCapture(source), "Check that it is plugged in and not in use."
    elif is_stream(source):
        limits = (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, cv2.CAP_PROP_READ_TIMEOUT_MSEC)
        settings = [item for limit in limits for item in (limit, _TIMEOUT_MILLISECONDS)]
        capture, remedy = cv2.VideoCapture(str(source), cv2.CAP_FFMPEG, settings), "Check the address."
    elif Path(source).is_file():
        capture, remedy = (
            cv2.VideoCapture(opencv_name(Path(source))),
            "It is truncated, damaged or not a video.",
        )
    else:
        raise ImageError(f"{name} does not exist. Give the path of a video.")
    if not capture.isOpened():
        raise ImageError(f"Cannot open {name}. {remedy}")
    return capture
