"""The small check that travels in an export's spec, so that a device can repeat it without the source.

It names a generated picture, and holds the export's values for the surest row of every anchor, and each
anchor's average over all its cells. Rounding moves single values far at 8 bits, and averages much less.

At 8 bits, a last bit that another processor computes differently can tip one rounding, which tips others. One picture's
averages then move by up to 0.5. So such a check also holds the averages over many shifted copies, which settle it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detsdk.arrays import Floats, Size
from detsdk.errors import ModelFileError, OptionError
from detsdk.pipeline.generated import generated_scene
from detsdk.runner import Runner
from detsdk.spec import MAX_CANVAS_SIDE
from detsdk.verification.agreement import Agreement
from detsdk.verification.compare import held_to, precision_of
from detsdk.verification.head_table import compare_heads, head_table
from detsdk.verification.tolerances import TOLERANCES, loosest

_SEED = 1
_FREE_CANVAS = (384, 256)
_DECIMALS = 3
_COPIES = 32
_SHIFT = (7, 13)  # rows and columns, from each copy to the next


def make_check(model: Runner, source: str) -> dict[str, Any]:
    canvas = model.size if isinstance(model.size, tuple) else _FREE_CANVAS
    rows, values, averages = [], [], []
    tables, confidence = _tables(model, canvas, _SEED)
    for table in tables:
        anchors, cells, columns = table.shape
        here, confidence = np.split(confidence, [anchors * cells])
        surest = here.reshape(anchors, cells).argmax(axis=1) + np.arange(anchors) * cells
        rows.append(surest.tolist())
        values.append(_rounded(table.reshape(-1, columns)[surest]))
        averages.append(_rounded(table.mean(axis=1, dtype=float)))
    facts: dict[str, Any] = {
        "source": source,
        "seed": _SEED,
        "canvas": list(canvas),
        "precision": precision_of(model),
    }
    if facts["precision"] == "int8":
        facts["shifted_averages"] = list(map(_rounded, _shifted_averages(model, canvas, _SEED)))
    return facts | {"rows": rows, "values": values, "averages": averages}


def check_canvas(model: Runner) -> Size:
    match model.spec.check:
        case None:
            raise OptionError(
                f"{model.path.name} holds no stored check, as detsdk did not export it. "
                "Name a second model to compare it with."
            )
        case {"canvas": [int(width), int(height)], "seed": int(), "source": str()}:
            if 1 < min(width, height) <= max(width, height) <= MAX_CANVAS_SIDE:
                return width, height
    raise _damaged(model)


def run_check(model: Runner) -> Agreement:
    canvas, check = check_canvas(model), model.spec.check or {}
    tables, _ = _tables(model, canvas, check["seed"])
    # Format 1 held the source's values, in float32, and no averages.
    made_at, runs_at = check.get("precision", "fp32"), held_to(model)
    shapes = [(len(table), table.shape[2]) for table in tables]
    rows = _per_stride(model, "rows", [shape[:1] for shape in shapes], int)
    if made_at not in TOLERANCES or any(
        not 0 <= min(r) <= max(r) < t[..., 0].size for r, t in zip(rows, tables, strict=True)
    ):
        raise _damaged(model)
    precision = loosest(made_at, runs_at)
    tolerance = TOLERANCES[precision]
    agreement = Agreement(str(model.runtime), f"the check stored from {check['source']}", precision, 1)
    values = [level[None] for level in _per_stride(model, "values", shapes, np.float32)]
    found = [
        table.reshape(1, -1, table.shape[2])[:, chosen] for table, chosen in zip(tables, rows, strict=True)
    ]
    compare_heads(values, found, model.spec, tolerance.for_rows(), agreement)
    if "averages" in check:
        # An int8 file's float layers may be halved too.
        strictness = tolerance.for_averages(own=made_at == runs_at and not model.backend.sums_in_half)

        def judged(name: str, averages: list[Floats]) -> Agreement:
            verdict = replace(agreement, failures=list(agreement.failures))
            pair = _per_stride(model, name, shapes, np.float32), averages
            expected, found = ([level[:, None] for level in levels] for levels in pair)
            compare_heads(expected, found, model.spec, strictness, verdict)
            return verdict

        verdict = judged("averages", [table.mean(axis=1, dtype=float) for table in tables])
        if agreement.passed and not verdict.passed and "shifted_averages" in check:
            return judged("shifted_averages", _shifted_averages(model, canvas, check["seed"]))
        return verdict
    return agreement


def _shifted_averages(model: Runner, canvas: Size, seed: int) -> list[Floats]:
    copies = (
        [table.mean(axis=1, dtype=float) for table in _tables(model, canvas, seed, copy)[0]]
        for copy in range(_COPIES)
    )
    return [np.mean(level, axis=0) for level in zip(*copies, strict=True)]


def _tables(model: Runner, canvas: Size, seed: int, copy: int = 0) -> tuple[list[Floats], Floats]:
    if not model.spec.size:
        model = model.with_size(canvas)
    if model.size != canvas:
        raise OptionError(
            f"The stored check is for {canvas}, but the model has since been fixed at {model.size}. "
            "Name its source to compare it with."
        )
    picture = np.roll(generated_scene(canvas, seed), np.multiply(_SHIFT, copy), axis=(0, 1))
    return head_table(model.forward(model.preprocess(picture)[0]), model.spec, canvas)


def _rounded(values: Floats) -> list[Any]:
    return values.astype(float).round(_DECIMALS).tolist()


def _per_stride(model: Runner, name: str, shapes: Sequence[tuple[int, ...]], dtype: type) -> list[Any]:
    try:
        levels = zip((model.spec.check or {}).get(name, ()), shapes, strict=True)
        return [np.array(level, dtype).reshape(shape) for level, shape in levels]
    except (TypeError, ValueError, OverflowError) as error:
        raise _damaged(model) from error


def _damaged(model: Runner) -> ModelFileError:
    return ModelFileError(f"The check stored in {model.path.name} is damaged. Export it again.")
