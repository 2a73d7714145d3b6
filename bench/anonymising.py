"""What blurring misses and what it costs, with `detect`'s defaults and with anonymising's own.

A pixel counts as blurred if blurring changes it in a picture of noise, so the figures are those of the real blur.
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from bench.workspace import Workspace
from detsdk import Detector, VideoSource, detect_video, load_image
from detsdk.arrays import Array, Floats
from detsdk.options import TiledOptions
from detsdk.tasks.anonymising import anonymising_options
from detsdk.tasks.evaluation.wider import Faces, _pair, _read_ground_truth
from detsdk.tasks.faces import blur_boxes
from detsdk.tasks.hold import USUAL_HOLD, covered_boxes
from detsdk.tasks.tiling import detect_function

SMALLEST_FACE = 32
PANNED = "0_Parade_Parade_0_639.jpg"


def rows(workspace: Workspace) -> Iterator[tuple[object, ...]]:
    yield "Model", "Settings", "Faces missed", "Pixels blurred", "Flashes in video", "Video's pixels blurred"
    upstream, video = workspace.detector("yolov5n-0.5", "onnx"), workspace.corpus / "inputs/pan.mp4"
    folder = workspace.corpus / "widerface"
    truth = _pair(folder / "images", _read_ground_truth(folder / "ground_truth"))
    faces = _faces_in_each_frame(video, truth)
    for name, detector in (
        ("face-starter", Detector.pretrained("face-starter", threads=1)),
        ("YOLOv5n-0.5", upstream),
    ):
        own = anonymising_options(detector, {})
        for settings, options, hold in (("`detect`'s", {}, 0), ("`--blur`'s", own, USUAL_HOLD)):
            photographs = _photographs(detector, options, truth)
            yield name, settings, *photographs, *_video(detector, options, hold, video, faces)


def _photographs(detector: Detector, options: TiledOptions, truth: dict[Path, Faces]) -> tuple[str, str]:
    detect = detect_function(detector, options)
    covered, shares = [], []
    for path, labelled in truth.items():
        image, faces = load_image(path), labelled.xyxy
        blurred = _blurred(image, detect(image).xyxy)
        covered += _covered(blurred, faces[(faces[:, 2:] - faces[:, :2]).min(axis=1) >= SMALLEST_FACE])
        shares.append(blurred.mean())
    return f"{covered.count(False)} of {len(covered)}", f"{100 * np.mean(shares):.1f} %"


def _video(
    detector: Detector, options: TiledOptions, hold: float, path: Path, faces: Array
) -> tuple[int, str]:
    """A flash is a face that is covered in one frame and over half visible in the next."""
    covered, in_view, shares = [], [], []
    for frame, boxes in covered_boxes(detect_video(detector, path, **options), hold):
        blurred, places = _blurred(frame.image, boxes), faces[frame.index]
        in_view.append((places[:, :2] >= 0).all(axis=1) & (places[:, 2:] <= blurred.shape[::-1]).all(axis=1))
        covered.append(_covered(blurred, places))
        shares.append(blurred.mean())
    hidden, present = np.array(covered), np.array(in_view)
    return int(
        (hidden[:-1] & ~hidden[1:] & present[:-1] & present[1:]).sum()
    ), f"{100 * np.mean(shares):.1f} %"


def _faces_in_each_frame(path: Path, truth: dict[Path, Faces]) -> Array:
    """(frames, faces, 4). The video pans over a labelled photograph, so each frame is found in that."""
    still = next(each for each in truth if each.name == PANNED)
    whole = load_image(still)
    with VideoSource(path) as video:
        corners = [cv2.minMaxLoc(cv2.matchTemplate(whole, image, cv2.TM_SQDIFF))[2] for _, _, image in video]
    return truth[still].xyxy - np.tile(corners, 2)[:, None]


def _blurred(image: Array, boxes: Floats) -> Array:
    noise = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    return (blur_boxes(noise, boxes) != noise).any(axis=2)


def _covered(blurred: Array, faces: Array) -> list[bool]:
    regions = (blurred[top:bottom, left:right] for left, top, right, bottom in faces.clip(0).astype(int))
    return [bool(2 * region.sum() >= region.size) for region in regions]
