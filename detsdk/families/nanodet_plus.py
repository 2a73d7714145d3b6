"""NanoDet-Plus: class scores and binned distances from the cell's corner, usually in one table of four strides."""

from detsdk.families.arguments import Arguments
from detsdk.families.binned import CORNER, binned_head, find_heads
from detsdk.families.family import Family, Match
from detsdk.families.feeds import IMAGENET, rescaled
from detsdk.families.probe import Probe
from detsdk.spec import Preprocess


def _recognise(probe: Probe, arguments: Arguments) -> Match | None:
    match = binned_head(probe)
    return match if match and match.head.box_code == CORNER else None


FAMILY = Family(
    "nanodet-plus",
    "NanoDet-Plus",
    _recognise,
    find_heads,
    rescaled(Preprocess(channel_order="bgr", placement="stretch"), IMAGENET),
    long_side=416,
    confidence=0.35,
    low_confidence=0.15,
)
