"""Runs a model on generated pictures, to see what its outputs are."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

from detsdk.arrays import Array, Floats, Size
from detsdk.pipeline.generated import generated_scene

Outputs: TypeAlias = dict[str, Floats]
"""By name, without their batch axis."""

UNLIKELY_CANVAS = (704, 448)
"""Nobody exports at this size, so a model that is right here really takes any size."""

# About five pictures at 640x640: enough shapes to measure, within a first load of two seconds.
_TOTAL_PIXELS = 2_000_000
_FEWEST_PICTURES, _MOST_PICTURES = 3, 24
_HALF_ROUNDING = 1e-3  # of a float16 probability


class Probe:
    """A model at one canvas, fed as one family is. Pictures are run only when asked for, so ask `shapes` first."""

    def __init__(
        self,
        run: Callable[[Array], Outputs],
        canvas: Size,
        stated: Callable[[str], Any],
        like: "Probe | None" = None,
    ) -> None:
        """`stated` gives an entry of the file's metadata, or None. `like` is the same model, fed in another way."""
        self.run, self.canvas, self.stated = run, canvas, stated
        self.shapes: dict[str, tuple[int, ...]] = (
            like.shapes if like else {name: item.shape for name, item in self.first.items()}
        )

    @cached_property
    def first(self) -> Outputs:
        return self.run(generated_scene(self.canvas, 0))

    @cached_property
    def runs(self) -> list[Outputs]:
        count = _TOTAL_PIXELS // (self.canvas[0] * self.canvas[1])
        seeds = range(1, min(max(count + 1, _FEWEST_PICTURES), _MOST_PICTURES))
        return [self.first, *(self.run(generated_scene(self.canvas, seed)) for seed in seeds)]


def are_probabilities(values: Array) -> bool:
    return bool(values.min() >= -_HALF_ROUNDING and values.max() <= 1 + _HALF_ROUNDING)
