"""Every prediction of a model in one form, whatever its layout, so that any two can be compared."""

from collections.abc import Iterable, Iterator

import numpy as np

from detsdk.arrays import Array, Floats, Size
from detsdk.pipeline.decode import EVERY_ROW, decode, logit
from detsdk.pipeline.layouts import cell_count
from detsdk.runner import Runner
from detsdk.spec import ModelSpec
from detsdk.verification.agreement import Agreement
from detsdk.verification.tolerances import Tolerance

# Beyond these, a probability has lost the digits that its logit needs.
_LEAST, _MOST = 1e-4, 0.99


def all_rows(detector: Runner, image: Array) -> tuple[Floats, Size]:
    """The decoded rows of the file's own outputs, and the canvas that they are on."""
    tensor, letterbox = detector.preprocess(image)
    return decode(detector.forward(tensor), detector.spec, letterbox.canvas, EVERY_ROW), letterbox.canvas


def head_table(rows: Floats, spec: ModelSpec, canvas: Size) -> list[Floats]:
    """Per stride, (anchor, cell, column): the raw heads up to scale, but unlike them it shows a wrong anchor.

    Its columns are centres in cells, log sizes, logits, and landmarks in cells or box sizes, whichever is larger.
    """
    cells = np.cumsum([cell_count(canvas, stride) for stride in spec.strides])
    points = slice(5, 5 + 2 * spec.landmarks)
    tables = []
    for stride, level in zip(spec.strides, np.split(rows, cells[:-1] * len(rows) // cells[-1]), strict=True):
        table = logit(np.clip(level, _LEAST, _MOST))
        table[:, :2] = level[:, :2] / stride
        table[:, 2:4] = np.log(np.maximum(level[:, 2:4], 1))
        centre, size = (np.tile(level[:, start : start + 2], spec.landmarks) for start in (0, 2))
        table[:, points] = (level[:, points] - centre) / np.maximum(size, stride)
        tables.append(table.reshape(len(rows) // cells[-1], -1, table.shape[1]))
    return tables


def compare_heads(
    expected: Iterable[Array],
    found: Iterable[Array],
    spec: ModelSpec,
    tolerance: Tolerance,
    agreement: Agreement,
) -> None:
    for stride, first, second in zip(spec.strides, expected, found, strict=True):
        error = np.nan_to_num(second - first, nan=1e9, posinf=1e9, neginf=1e9)
        points = slice(5, 5 + 2 * spec.landmarks)
        # Landmarks alone are unbounded, and their rounding error grows with them.
        error[..., points] /= np.fmax(np.abs(first[..., points]), 1)
        worst, typical = np.abs(error).max(axis=(0, 1)), np.sqrt(np.square(error).mean(axis=(0, 1)))
        agreement.record("head_error", worst.max())
        excess = np.maximum(worst / tolerance.head, typical / tolerance.head_rms)
        excess[2:4] = np.maximum(
            excess[2:4], np.abs(error[..., 2:4].mean(axis=1)).max(axis=0) / tolerance.size
        )
        if excess.max() > 1:
            column = int(excess.argmax())
            agreement.failures.append(
                f"The head of stride {stride} is wrong: its {list(_column_names(spec))[column]} is off by up to "
                f"{worst[column]:.3g} ({typical[column]:.3g} root mean square)."
            )


def _column_names(spec: ModelSpec) -> Iterator[str]:
    yield from ("box x", "box y", "box width", "box height", "objectness")
    yield from (f"landmark {index} {axis}" for index in range(spec.landmarks) for axis in "xy")
    yield from (f"score of class {index}" for index in range(len(spec.names)))
