"""`decode` and `select` as one call of the C extension.

A forward pass leaves the caches cold, and the NumPy calls for a few candidates then take half a millisecond.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from detsdk import native
from detsdk.arrays import Cells
from detsdk.detections import Detections
from detsdk.pipeline.box_codes import BOX_CODES, POINT_CODES, Prior, Symbol
from detsdk.pipeline.decode import prior_tables, screening
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.select import MOST_CANDIDATES, Selection
from detsdk.spec import Head, ModelSpec, Part, Role

# These follow activations.h and head.h in native/src.
_ELEMENTWISE = ("none", "sigmoid", "logit", "tanh", "exp", "exp_fifth")
_ACTIVATIONS = (*_ELEMENTWISE, "softmax", "softmax_after_background", "bins")
_ROLES: tuple[Role, ...] = ("box", "objectness", "classes", "points")
_OPERATIONS = ("constant", "+", "*")
_MOST_STEPS, _MOST_OUTPUTS = 32, 8
_GIVEN_REGISTERS = 2 + len(Prior._fields)
_ABSENT = Part(0, 0, 0, ("none",))


class FusedPostprocess:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._head = _packed(spec) if _is_supported(spec) else None

    def __call__(self, cells: list[Cells], letterbox: Letterbox, selection: Selection) -> Detections | None:
        """None where it is left to NumPy, as it is when there are more candidates than go into NMS."""
        spec = self._spec
        if native.kernels is None or self._head is None:
            return None
        ids = selection.class_ids(spec.names)
        arrays = native.kernels.postprocess(
            cells,
            self._head,
            prior_tables(spec.strides, spec.anchors, letterbox.canvas),
            letterbox.source + letterbox.gain + letterbox.offset,
            screening(spec, selection.confidence)[1],
            selection.confidence,
            selection.iou if spec.nms else 1,
            selection.lists_every_class(spec),
            selection.agnostic,
            None if ids is None else np.isin(np.arange(spec.parts["classes"].count), ids).tobytes(),
            MOST_CANDIDATES,
            min(selection.max_detections, MOST_CANDIDATES),
        )
        if arrays is None:
            return None
        xyxy, confidence, class_id, landmarks, landmark_confidence = arrays
        return Detections(xyxy, confidence, class_id, landmarks, spec.names, landmark_confidence)


def _is_supported(head: Head) -> bool:
    """Every family's head is. A spec that someone wrote may combine its parts in other ways."""
    parts = head.parts
    plain = {role for role, part in parts.items() if set(part.activations) <= set(_ELEMENTWISE)}
    has_box = parts["box"].count == 4 if "box" in plain else set(parts["box"].activations) == {"bins"}
    return (
        has_box
        and parts.keys() - {"box", "classes"} <= plain & set(_ROLES)
        and parts["classes"].activations[0] in _ACTIVATIONS
        and parts.get("objectness", _ABSENT).count <= 1
        and len(head.widths) <= _MOST_OUTPUTS
    )


def _packed(head: Head) -> bytes:
    """As the struct Head."""
    numbers = [len(head.widths), *head.widths, *[0] * (_MOST_OUTPUTS - len(head.widths))]
    for part in (head.parts.get(role, _ABSENT) for role in _ROLES):
        first, last = (_ACTIVATIONS.index(part.activations[end]) for end in (0, -1))
        numbers += [part.output, part.start, part.count, first, last]
    place_point = POINT_CODES[head.point_code]
    return (
        struct.pack(f"={len(numbers)}ii2f", *numbers, head.landmarks, *head.score_powers)
        + _traced(BOX_CODES[head.box_code].locate)
        + _traced(lambda value, unused, prior: (place_point(value, prior), unused))
    )


def _traced(formula: Callable[[Any, Any, Prior], tuple[Any, Any]]) -> bytes:
    """Its additions and multiplications, as the struct Formula."""
    steps: list[bytes] = []

    def step(operation: str, left: int = 0, right: int = 0, constant: float = 0) -> str:
        steps.append(struct.pack("=3if", _OPERATIONS.index(operation), left, right, constant))
        return str(_GIVEN_REGISTERS + len(steps) - 1)

    def emit(operator: str, left: str, right: str | float) -> str:
        """A register's name is its number as text, which tells it from a constant."""
        return step(
            operator, int(left), int(right if isinstance(right, str) else step("constant", constant=right))
        )

    first, second, *prior = (Symbol(str(register), emit) for register in range(_GIVEN_REGISTERS))
    results = [int(result.name) for result in formula(first, second, Prior(*prior))]
    unused = bytes(struct.calcsize("=3if") * (_MOST_STEPS - len(steps)))
    return struct.pack("=3i", *results, len(steps)) + b"".join(steps) + unused
