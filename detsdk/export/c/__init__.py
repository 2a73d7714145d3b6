"""Fills the C decoder's template with a model's constants."""

import re
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from detsdk.pipeline.box_codes import BOX_CODES, POINT_CODES, Prior, Symbol
from detsdk.pipeline.decode import screening
from detsdk.pipeline.layouts import cell_count
from detsdk.spec import ModelSpec, Part

_ACTIVATIONS = {
    "none": "{}",
    "sigmoid": "{p}_sigmoid({})",
    "logit": "{p}_logit({})",
    "exp_fifth": "expf(fminf({} / 5.0f, 40.0f))",
    "tanh": "tanhf({})",
    "exp": "expf(fminf({}, 40.0f))",
}
_PLAIN_BYTES = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\?')  # two question marks can start a trigraph


def write_decoder(folder: Path, stem: str, spec: ModelSpec) -> Path:
    """`stem` must be plain ASCII. It starts every public name, so that one program can hold several models."""
    assert spec.size is not None
    prefix = re.sub(r"\W", "_", stem if stem[0].isalpha() else f"model_{stem}")
    anchors = spec.anchors or tuple(((stride, stride),) for stride in spec.strides)
    levels = (", ".join(f"{{{_number(w)}, {_number(h)}}}" for w, h in level) for level in anchors)
    path = folder / f"{stem}_decode.c"
    template = resources.files(__package__).joinpath("decode.c.in").read_text(encoding="ascii")
    source = Template(template).substitute(
        file=path.name,
        p=prefix.lower(),
        P=prefix.upper(),
        width=spec.size[0],
        height=spec.size[1],
        fill=spec.fill,
        planes="one plane of grey bytes" if spec.channels == 1 else "three planes of bytes: blue, green, red",
        heads=len(spec.outputs),
        levels=len(spec.strides),
        widths=", ".join(map(str, spec.widths)),
        placement=spec.placement.upper(),
        nms=int(spec.nms),
        **_formulas(spec, prefix.lower()),
        outputs=", ".join(spec.outputs),
        strides=", ".join(map(str, spec.strides)),
        per_cell=len(anchors[0]),
        anchors=",\n".join(f"    {{{level}}}" for level in levels),
        landmarks=spec.landmarks,
        classes=len(spec.names),
        names=",\n".join(f"    {_string_literal(name)}" for name in spec.names),
        predictions=len(anchors[0]) * sum(cell_count(spec.size, stride) for stride in spec.strides),
    )
    path.write_bytes(source.encode("ascii"))
    return path


def _formulas(spec: ModelSpec, prefix: str) -> dict[str, str]:
    """C expressions over the template's `cell`, `axis`, `id` and `point`."""

    def stored(part: Part, index: str) -> str:
        return f"{prefix}_value(cell, {part.output}, {part.start} + {index})"

    def value(part: Part, index: str, which: int = 0) -> Symbol:
        place, activation = f"cell, {part.output}, {part.start}", part.activations[which]
        grouped = {
            "bins": f"{prefix}_bins({place} + ({index}) * {part.count // 4}, {part.count // 4})",
            "softmax": f"{prefix}_softmax({place}, {part.count}, {index})",
            "softmax_after_background": f"{prefix}_softmax({place}, {part.count}, 1 + {index})",
        }
        return _symbol(
            grouped.get(activation) or _ACTIVATIONS[activation].format(stored(part, index), p=prefix)
        )

    prior, parts = Prior(*map(_symbol, ("corner", "stride", "anchor", "canvas"))), spec.parts
    centre, size = BOX_CODES[spec.box_code].locate(
        value(parts["box"], "axis"), value(parts["box"], "2 + axis", -1), prior
    )
    screen, confidence, point = screening(spec, 0)[0], value(parts["classes"], "id").name, "0"
    if "objectness" in parts:
        terms = zip((value(screen, "0").name, confidence), spec.score_powers, strict=True)
        confidence = " * ".join(
            term if power == 1 else f"powf({term}, {_number(power)})" for term, power in terms
        )
    if spec.landmarks:
        offset = value(parts["points"], f"point * {parts['points'].count // spec.landmarks} + axis")
        point = POINT_CODES[spec.point_code](offset, prior).name
    least = (
        f"powf(confidence, {_number(1 / spec.score_powers[0])})" if "objectness" in parts else "confidence"
    )
    return {
        "centre": centre.name,
        "size": size.name,
        "point": point,
        "confidence": confidence,
        "class_value": stored(parts["classes"], "1 + id" if parts["classes"].has_background else "id"),
        "screen": stored(screen, "0" if "objectness" in parts else f"{prefix}_best_class(cell)"),
        "least": {"none": least, "sigmoid": f"{prefix}_logit({least})"}.get(
            screen.activations[0], "-INFINITY"
        ),
    }


def _symbol(text: str) -> Symbol:
    return Symbol(
        text,
        lambda operator, left, right: (
            f"({left} {operator} {right if isinstance(right, str) else _number(right)})"
        ),
    )


def _number(value: Any) -> str:
    return f"{float(value)!r}f"


def _string_literal(text: str) -> str:
    """UTF-8 in octal escapes, which unlike hexadecimal ones cannot swallow the next character."""
    encoded = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in encoded) + '"'
