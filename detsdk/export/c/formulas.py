"""A spec's box code, activations and layout as C expressions over the variables of decode.c.in."""

from typing import Any

from detsdk.pipeline.box_codes import BOX_CODES, POINT_CODES, Prior, Symbol
from detsdk.pipeline.decode import screening
from detsdk.spec import Head, Part

_ACTIVATIONS = {
    "none": "{value}",
    "sigmoid": "{p}_sigmoid({value})",
    "logit": "{p}_logit({value})",
    "tanh": "tanhf({value})",
    "exp": "expf(fminf({value}, 40.0f))",
    "exp_fifth": "expf(fminf({value} / 5.0f, 40.0f))",
    "softmax": "{p}_softmax(cell, {part.output}, {part.start}, {part.count}, {index})",
    "softmax_after_background": "{p}_softmax(cell, {part.output}, {part.start}, {part.count}, 1 + {index})",
    "bins": "{p}_bins(cell, {part.output}, {part.start} + ({index}) * {bins}, {bins})",
}
_CELL = "y * level->columns + x"
_IN_TABLE = f"level->before + anchor * level->rows * level->columns + {_CELL}"
_FIRST_VALUE = "anchor * {p}_widths[part]"
# Per layout: its planes, rows and columns, in words and in C; where a prediction starts; and which way it runs.
_LAYOUTS = {
    "planes": (
        "a plane for each channel, of the grid's rows",
        "level->anchors * values, level->rows, level->columns",
        (_FIRST_VALUE, "y", "x"),
        "tensor->plane_bytes",
    ),
    "rows": (
        "a plane for each anchor, with a row of values for each cell",
        "level->anchors, level->rows * level->columns, values",
        ("anchor", _CELL, "0"),
        "item_bytes",
    ),
    "cells": (
        "a plane for each row of the grid, with a row of channels for each cell",
        "level->rows, level->columns, level->anchors * values",
        ("y", "x", _FIRST_VALUE),
        "item_bytes",
    ),
    "decoded": (
        "one plane, with a row for each prediction",
        "1, total, values",
        ("0", _IN_TABLE, "0"),
        "item_bytes",
    ),
    "columns": (
        "one plane, with a column for each prediction",
        "1, values, total",
        ("0", "0", _IN_TABLE),
        "tensor->row_bytes",
    ),
}


def number(value: Any) -> str:
    return f"{float(value)!r}f"


def addressing(head: Head, prefix: str) -> dict[str, str]:
    words, sides, start, step = _LAYOUTS[head.layout]
    place = {
        axis: text.format(p=prefix) for axis, text in zip(("plane", "row", "column"), start, strict=True)
    }
    return {"output_shape": words, "sides": sides, "value_step": step, **place}


def decoding(head: Head, prefix: str) -> dict[str, str]:
    def stored(part: Part, index: str) -> str:
        return f"{prefix}_value(cell, {part.output}, {part.start} + {index})"

    def value(part: Part, index: str, which: int = 0) -> Symbol:
        form = _ACTIVATIONS[part.activations[which]]
        return _symbol(
            form.format(p=prefix, value=stored(part, index), part=part, index=index, bins=part.count // 4)
        )

    prior, box, classes = Prior(*map(_symbol, Prior._fields)), head.parts["box"], head.parts["classes"]
    centre, size = BOX_CODES[head.box_code].locate(value(box, "axis"), value(box, "2 + axis", -1), prior)
    screen, _ = screening(head, 0)
    confidence, least, screened = value(classes, "id").name, "confidence", f"{prefix}_best_class(cell)"
    if "objectness" in head.parts:
        terms = zip((value(screen, "0").name, confidence), head.score_powers, strict=True)
        confidence = " * ".join(
            term if power == 1 else f"powf({term}, {number(power)})" for term, power in terms
        )
        least, screened = f"powf(confidence, {number(1 / head.score_powers[0])})", "0"
    points = head.parts.get("points", box)  # without landmarks, their formulas are compiled out
    first = f"point * {head.values_per_point}"
    return {
        "centre": centre.name,
        "size": size.name,
        "point": POINT_CODES[head.point_code](value(points, f"{first} + axis"), prior).name
        if head.landmarks
        else "",
        "point_score": value(points, f"{first} + 2", -1).name if head.landmarks else "",
        "confidence": confidence,
        "class_value": stored(classes, "1 + id" if classes.has_background else "id"),
        "screen": stored(screen, screened),
        "least": {"none": least, "sigmoid": f"{prefix}_logit({least})"}.get(
            screen.activations[0], "-FLT_MAX"
        ),
    }


def _symbol(text: str) -> Symbol:
    def emit(operator: str, left: str, right: Any) -> str:
        return f"({left} {operator} {right if isinstance(right, str) else number(right)})"

    return Symbol(text, emit)
