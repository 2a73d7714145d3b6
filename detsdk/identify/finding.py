"""What a probe found out about a model's outputs, before the classes have names."""

from dataclasses import dataclass

from detsdk.spec import Anchors

PROBE = "probe run"


@dataclass(frozen=True, kw_only=True)
class Finding:
    family: str = "yolov5"
    layout: str
    outputs: tuple[str, ...]
    strides: tuple[int, ...]
    classes: int
    landmarks: int
    activation: str = "sigmoid"
    anchors: Anchors | None = None
    takes_anchors: bool = False
    """Whether anchors= decides something about it."""
    anchors_source: str = "applied inside the graph"
