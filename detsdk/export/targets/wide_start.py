"""Where an int8 export strays too far, its first convolutions are kept wider. Noise does most harm there."""

import math
from collections.abc import Mapping, Sequence

SETTING = "wide_share"
RETREATS = tuple({SETTING: share} for share in ("0.03", "0.12", "0.6"))


def extent(
    is_convolution: Sequence[bool], settings: Mapping[str, str], precision: str = "float32"
) -> tuple[int, tuple[str, ...]]:
    """How many of a graph's first operators `settings` keeps in `precision`, and notes for the user."""
    if SETTING not in settings:
        return 0, ()
    places = [place for place, counts in enumerate(is_convolution) if counts]
    count = min(math.ceil(float(settings[SETTING]) * len(places)), len(places) - 1)
    return places[count], (
        f"At int8, it strayed too far from its source. So the first {count} of its {len(places)} "
        f"convolutions are all in {precision}.",
    )
