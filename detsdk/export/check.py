"""The small check that travels in an export's spec, so that a device can repeat it without the source.

It names a generated picture and holds the source's values for the surest row of every anchor.
"""

from typing import Any

import numpy as np

from detsdk.arrays import Floats, Size
from detsdk.detector import Detector
from detsdk.errors import ModelFileError, OptionError
from detsdk.export.agreement import TOLERANCES, Agreement, Tolerance
from detsdk.export.compare import precision_of
from detsdk.export.head_table import all_rows, compare_heads, head_table
from detsdk.pipeline.generated import generated_scene

_SEED = 1
_FREE_CANVAS = (384, 256)
_DECIMALS = 3
_FEW_SAMPLES_ALLOWANCE = 3  # the limits on root mean square error are set for whole heads


def make_check(source: Detector) -> dict[str, Any]:
    assert source.spec.anchors is not None
    canvas = source.size if isinstance(source.size, tuple) else _FREE_CANVAS
    per_cell = len(source.spec.anchors[0])
    rows, values = [], []
    for table in _tables(source, canvas, _SEED):
        objectness = table[:, 4].reshape(per_cell, -1)
        surest = objectness.argmax(axis=1) + np.arange(per_cell) * objectness.shape[1]
        rows.append(surest.tolist())
        values.append(table[surest].astype(float).round(_DECIMALS).tolist())
    return {"source": source.path.name, "seed": _SEED, "canvas": list(canvas), "rows": rows, "values": values}


def run_check(detector: Detector) -> Agreement:
    check = detector.spec.check
    if check is None:
        raise OptionError(
            f"{detector.path.name} holds no stored check, as detsdk did not export it. "
            "Name a second model to compare it with."
        )
    precision = precision_of(detector)
    try:
        width, height = check["canvas"]
        tables = _tables(detector, (width, height), check["seed"])
        found = [table[rows] for table, rows in zip(tables, check["rows"], strict=True)]
        expected = list(np.array(check["values"], np.float32).reshape(np.shape(found)))
        agreement = Agreement(str(detector.runtime), f"the check stored from {check['source']}", precision, 1)
    except (LookupError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"The check stored in {detector.path.name} is damaged. Export it again."
        ) from error
    usual = TOLERANCES[precision]
    tolerance = Tolerance(usual.head, usual.head_rms * _FEW_SAMPLES_ALLOWANCE, usual.pixels, usual.score)
    compare_heads(expected, found, detector.spec, tolerance, agreement)
    return agreement


def _tables(detector: Detector, canvas: Size, seed: int) -> list[Floats]:
    if not detector.spec.size:
        detector = detector.with_size(canvas)
    if detector.size != canvas:
        raise OptionError(
            f"The stored check is for {canvas}, but the model has since been fixed at {detector.size}. "
            "Name its source to compare it with."
        )
    rows, _ = all_rows(detector, generated_scene(canvas, seed))
    return head_table(rows, detector.spec, canvas)
