"""`detect_many`: any number of images, in order and in bounded memory, here or on a Dask cluster."""

import functools
import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import numpy as np

from detsdk.arrays import Size
from detsdk.detections import Detections
from detsdk.detector import Detector, usable_cpus
from detsdk.errors import ImageError, InferenceError, OptionError
from detsdk.extras import require
from detsdk.media.image import ImageLike, decode_image, load_image, walk_images
from detsdk.tasks.tiling import detect_function

_IMAGES_PER_TASK = 4
_TASKS_PER_WORKER = 3  # enough to keep a worker busy while the oldest result is awaited
_FEWEST_CLUSTER_THREADS = 8  # a cluster may still be starting


@dataclass(frozen=True)
class Result:
    """What became of one image: `detections` and `size`, or else `error`."""

    source: Any
    detections: Detections | None = None
    size: Size | None = None
    error: ImageError | None = None

    def to_dict(self) -> dict[str, Any]:
        name = os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else None
        if self.detections is None or self.size is None:
            return {"source": name, "error": str(self.error)}
        return {"source": name, "width": self.size[0], "height": self.size[1], **self.detections.to_dict()}


@dataclass(frozen=True)
class _FileContents:
    data: bytes
    name: str


_Submit: TypeAlias = Callable[[list[ImageLike]], Any]
"""Starts on some images, and returns the future of their results."""


def detect_many(
    detector: Detector,
    sources: Iterable[ImageLike] | ImageLike,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    **options: Any,
) -> Generator[Result, None, None]:
    """Yield a `Result` for each image of `sources`, among which a folder stands for the images below it.

    `workers` over 1 starts processes, so the calling script needs `if __name__ == "__main__":`.
    `scheduler` is the address of a Dask scheduler. `options` are those of `detect`, and `tile`.
    """
    if not isinstance(workers, Integral) or workers < 1:
        raise OptionError(f"workers must be 1 or more, not {workers!r}.")
    if workers > 1 and scheduler:
        raise OptionError("A Dask cluster has its own workers. Give workers or scheduler, not both.")
    detect = detect_function(detector, **options)
    images = _expanded(sources)
    if workers == 1 and not scheduler:
        return (replace(_detect_one(detect, image), source=image) for image in images)
    if scheduler:
        return _in_order(_on_cluster(detector, scheduler, options), images)
    return _in_order(_in_processes(detector, workers, options), images)


def _expanded(sources: Any) -> Iterator[ImageLike]:
    is_one = isinstance(sources, str | os.PathLike | bytes) or 1 < getattr(sources, "ndim", 0) < 4
    for source in [sources] if is_one or not isinstance(sources, Iterable) else sources:
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            yield from walk_images(Path(source))
        else:
            yield source


def _detect_one(detect: Callable[[Any], Detections], source: ImageLike) -> Result:
    try:
        if isinstance(source, ImageError):
            raise source
        image = (
            decode_image(source.data, source.name)
            if isinstance(source, _FileContents)
            else load_image(source)
        )
    except ImageError as error:
        return Result(None, error=error)
    return Result(None, detect(image), (image.shape[1], image.shape[0]))


def _in_order(pool: Any, images: Iterator[ImageLike]) -> Generator[Result, None, None]:
    with pool as (submit, capacity):
        running: deque[tuple[list[ImageLike], Any]] = deque()
        while True:
            while len(running) < capacity and (chunk := _next_chunk(images)):
                running.append((chunk, submit(chunk)))
            if not running:
                return
            chunk, future = running.popleft()
            for source, result in zip(chunk, future.result(), strict=True):
                yield replace(result, source=source)


def _next_chunk(images: Iterator[ImageLike]) -> list[ImageLike]:
    # Arrays are copied, since a camera loop may refill one before it has been sent.
    return [
        image.copy() if isinstance(image, np.ndarray) else image for image in islice(images, _IMAGES_PER_TASK)
    ]


@contextmanager
def _in_processes(detector: Detector, workers: int, options: dict[str, Any]) -> Iterator[tuple[_Submit, int]]:
    model = pickle.dumps(detector.loader(max(1, min(detector.runtime.threads, usable_cpus() // workers))))
    # Spawned, because ncnn and MNN hang in a forked child.
    context = multiprocessing.get_context("spawn")
    # Sent through a queue, not as an argument: a worker that dies on start-up would leave that write blocked.
    models = context.Queue()
    models.cancel_join_thread()
    for _ in range(workers):
        models.put(model)
    pool = ProcessPoolExecutor(workers, context, _start_worker, (models,))
    try:
        yield (lambda chunk: pool.submit(_work_here, chunk, options)), workers * _TASKS_PER_WORKER
    except BrokenExecutor as error:
        raise InferenceError(
            "A worker process died. Check that memory suffices, and that the calling script starts its work "
            'under `if __name__ == "__main__":`.'
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)
        models.close()


_worker_model: list[bytes] = []


def _start_worker(models: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    cv2.setNumThreads(1)
    _worker_model.append(models.get())


def _exit_with_parent() -> None:
    """The pool's workers would otherwise outlive a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work_here(chunk: list[ImageLike], options: dict[str, Any]) -> list[Result]:
    detect = detect_function(_loaded(_worker_model[0], threading.get_ident()), **options)
    return [_detect_one(detect, image) for image in chunk]


@contextmanager
def _on_cluster(detector: Detector, scheduler: str, options: dict[str, Any]) -> Iterator[tuple[_Submit, int]]:
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(
            f"Cannot reach a Dask scheduler at {scheduler}: {error}. Check the address."
        ) from error
    with client:
        # A task, not scattered data: only then can the scheduler make it again after a worker's death.
        model = client.submit(bytes, pickle.dumps(detector.loader(threads=1)))  # a task has one thread

        def submit(chunk: list[ImageLike]) -> Any:
            # Pickled here, so that Dask does not look inside for things to compute.
            payload = pickle.dumps(([_with_contents(image) for image in chunk], options))
            return client.submit(_work_on_cluster, model, payload, pure=False)

        threads = max(_FEWEST_CLUSTER_THREADS, sum(client.nthreads().values()))
        try:
            yield submit, threads * _TASKS_PER_WORKER
        except (distributed.KilledWorker, distributed.client.FutureCancelledError) as error:
            raise InferenceError(f"The Dask cluster gave up on the job: {error}. Resume it.") from error


def _with_contents(source: ImageLike) -> ImageLike:
    """Files travel as bytes, so the cluster needs no shared disk."""
    if not isinstance(source, str | os.PathLike):
        return source
    try:
        return _FileContents(Path(source).read_bytes(), os.fspath(source))
    except OSError as error:
        return ImageError(f"Cannot read {os.fspath(source)}: {error.strerror}. Give the path of an image.")


def _work_on_cluster(model: bytes, payload: bytes) -> list[Result]:
    chunk, options = pickle.loads(payload)
    detect = detect_function(_loaded(model, threading.get_ident()), **options)
    return [_detect_one(detect, image) for image in chunk]


@functools.lru_cache(maxsize=usable_cpus())
def _loaded(model: bytes, thread: int) -> Detector:
    """One detector per thread, as MNN runs one call at a time."""
    return pickle.loads(model)()
