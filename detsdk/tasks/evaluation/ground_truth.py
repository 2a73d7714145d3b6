"""The one form that every kind of label file is read into."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from detsdk.arrays import Size

OVERHANG = 0.05
"""Labelling tools let a box pass the image's edge by about this share of its side."""


@dataclass(frozen=True)
class Label:
    class_id: int
    box: tuple[float, ...]
    """Left, top, width and height: in pixels, or as shares of the image if `relative`."""
    relative: bool = False
    crowd: bool = False


@dataclass(frozen=True)
class GroundTruth:
    objects: dict[Path, list[Label]]
    """Of each image to score, with the model's class ids."""
    absent: Sequence[PurePath] = ()
    """What the labels call the images that are not there."""
    sizes: dict[Path, Size] = field(default_factory=dict)
    """What the labels take an image's size to be, where they say."""


def folded(path: PurePath) -> str:
    """Equal for names that Windows or macOS takes as one, since a data set may have been made there."""
    return unicodedata.normalize("NFC", path.as_posix()).casefold()


def some_of(paths: Sequence[PurePath]) -> str:
    return ", ".join(map(str, paths[:3])) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")
