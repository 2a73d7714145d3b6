"""Writes a video on a thread of its own, so that encoding overlaps detection."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import cv2

from detsdk.arrays import Array
from detsdk.errors import OutputError
from detsdk.files import PathLike
from detsdk.outputs import replacing
from detsdk.tasks.video import opencv_name

_FRAMES_BEHIND = 4


class VideoWriter:
    """MPEG-4 without sound. The file appears on leaving the `with` block, playable even after an interruption."""

    def __init__(self, path: PathLike, fps: float) -> None:
        self._path, self._fps = Path(path), fps
        self._pending: deque[Future[Any]] = deque()
        self._cleanup = ExitStack()
        self._thread = ThreadPoolExecutor(1)
        self._writer: Any = None

    def write(self, image: Array) -> None:
        """The caller must leave `image` alone afterwards."""
        if self._writer is None:
            self._size = (image.shape[1], image.shape[0])
            self._writer = self._open()
        if image.shape[1::-1] != self._size:  # OpenCV would drop the frame silently
            image = cv2.resize(image, self._size)
        if len(self._pending) >= _FRAMES_BEHIND:
            self._pending.popleft().result()
        self._pending.append(self._thread.submit(self._writer.write, image))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self._cleanup.close()

    def _open(self) -> cv2.VideoWriter:
        with ExitStack() as opening:
            name = opencv_name(opening.enter_context(replacing(self._path)))
            writer = cv2.VideoWriter(
                name, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), self._fps, self._size
            )
            if not writer.isOpened():
                raise OutputError(
                    f"Cannot write the video {self._path}. Use a writable folder and .mp4 or .avi."
                )
            opening.callback(writer.release)
            self._cleanup = opening.pop_all()
        return writer
