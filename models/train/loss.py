"""Assigns faces to cells and anchors, and scores the network's output against them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .dataset import POINTS, SCORE, TRUSTED
from .network import ANCHORS, CENTRE, LANDMARK_UNIT, LANDMARKS, OBJECTNESS, SIZES, STRIDES

ANCHOR_RATIO = 4.0  # the decoder cannot reach a size beyond four times the anchor
BOX_GAIN = 3.0
LANDMARK_GAIN = 50.0
FALSE_FACE_GAIN = 4.0
OBJECTNESS_GAINS = (1.0, 1.5, 2.0)
_BLOCK = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


def detection_loss(outputs: list[Tensor], labels: list[np.ndarray]) -> Tensor:
    """Returns the objectness, box and landmark terms, to be summed."""
    faces = np.concatenate(labels)
    canvases = np.repeat(np.arange(len(labels)), [len(rows) for rows in labels])
    terms, matches = zip(
        *(_level_loss(output, level, faces, canvases) for level, output in enumerate(outputs)), strict=True
    )
    return torch.stack(terms).sum(0) / max(sum(matches), 100)


def _level_loss(output: Tensor, level: int, faces: np.ndarray, canvases: np.ndarray) -> tuple[Tensor, int]:
    """Sums each term over one stride and counts its matches. Lengths here are in cells."""
    output = output.permute(0, 2, 3, 1)
    stride = STRIDES[level]
    anchors = np.array(ANCHORS[level]) / stride
    trusted = faces[:, SCORE] >= TRUSTED
    # The labeller's landmarks are much worse on the faces that it is less sure of.
    reliability = np.interp(faces[:, SCORE], (0.8, 0.92), (0.15, 1.0))
    faces = faces[:, :SCORE] / stride
    centres, sizes = (faces[:, :2] + faces[:, 2:4]) / 2, faces[:, 2:4] - faces[:, :2]

    # A face belongs to every anchor of roughly its size, in the four cells nearest to its centre.
    ratios = sizes[:, None] / anchors
    fits = (np.maximum(ratios, 1 / ratios).max(2) < ANCHOR_RATIO) & trusted[:, None]
    cells = np.floor(centres - 0.5).astype(np.int64)[:, None] + _BLOCK
    inside = ((cells >= 0) & (cells < (output.shape[2], output.shape[1]))).all(2)
    face, corner, anchor = np.nonzero(inside[:, :, None] & fits[:, None])
    cell = cells[face, corner]
    where = tuple(torch.tensor(index) for index in (canvases[face], cell[:, 1], cell[:, 0]))
    slot = torch.tensor(anchor)

    rows = output[where]
    size_logits = rows[:, SIZES].unflatten(1, (-1, 2))[torch.arange(len(rows)), slot]
    overlap, box_error = _compare_boxes(
        2 * rows[:, CENTRE].sigmoid() - 0.5,
        (2 * size_logits.sigmoid()) ** 2 * _floats(anchors[anchor]),
        _floats(centres[face] - cell),
        _floats(sizes[face]),
    )

    side = np.sqrt(sizes[face].prod(1))
    points = _floats(faces[face][:, POINTS] - np.tile(cell + 0.5, 5))
    landmark_error = (rows[:, LANDMARKS] * LANDMARK_UNIT - points).abs().mean(1) / _floats(side)
    # Large faces are few in a batch, and theirs are the landmarks that get used.
    emphasis = _floats(np.clip(side * stride / 56, 0.3, 4.0))

    logits = output[..., OBJECTNESS]
    wanted = torch.zeros(logits.shape)
    # The score also reflects the landmarks, so that suppression keeps the candidate with the best ones.
    wanted[(*where, slot)] = (0.3 + 0.8 * overlap - 1.5 * landmark_error).detach().clamp(0.1, 1.0)
    counted = torch.from_numpy(_outside(faces[~trusted], canvases[~trusted], logits.shape))
    # Faces are far denser in a mosaic than in a photograph, so confident mistakes away from them cost extra.
    clear = torch.from_numpy(_outside(faces, canvases, logits.shape))
    counted += FALSE_FACE_GAIN * clear * logits.detach().sigmoid().sqrt()
    counted[(*where, slot)] = 1.0
    objectness = functional.binary_cross_entropy_with_logits(logits, wanted, counted, reduction="sum")

    terms = [
        OBJECTNESS_GAINS[level] * objectness,
        BOX_GAIN * (box_error * emphasis.sqrt()).sum(),
        LANDMARK_GAIN * (landmark_error * emphasis * _floats(reliability[face])).sum(),
    ]
    return torch.stack(terms), len(rows)


def _compare_boxes(
    centre: Tensor, size: Tensor, true_centre: Tensor, true_size: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the IoU and the distance-IoU loss."""
    low, high = centre - size / 2, centre + size / 2
    true_low, true_high = true_centre - true_size / 2, true_centre + true_size / 2
    shared = (torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp(min=0).prod(1)
    overlap = shared / (size.prod(1) + true_size.prod(1) - shared)
    diagonal = (torch.maximum(high, true_high) - torch.minimum(low, true_low)).square().sum(1)
    return overlap, 1 - overlap + (centre - true_centre).square().sum(1) / diagonal


def _outside(faces: np.ndarray, canvases: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A mask that is 0 on the cells that these faces touch, and 1 elsewhere."""
    mask = np.ones(shape, np.float32)
    for canvas, (x1, y1, x2, y2) in zip(canvases, faces[:, :4].astype(int), strict=True):
        mask[canvas, y1 : y2 + 1, x1 : x2 + 1] = 0
    return mask


def _floats(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))
