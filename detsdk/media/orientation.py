"""The eight ways in which a picture can be stored turned or mirrored."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from detsdk.arrays import Array
from detsdk.media.libraries import cv2

_MIRRORS_BY_EXIF = ((False, False), (True, False), (True, True), (False, True))


class Orientation(NamedTuple):
    """The steps, in this order, that make stored pixels upright."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def from_exif(cls, value: object) -> Self:
        """5 to 8 are 1 to 4 after transposing. Viewers ignore any other value."""
        if not isinstance(value, int) or not 1 <= value <= 8:
            return cls()
        return cls(value > 4, *_MIRRORS_BY_EXIF[(value - 1) % 4])

    @classmethod
    def from_display_matrix(cls, matrix: Sequence[int]) -> Self:
        """A video's 3x3 matrix, which shows the pixel (x, y) at (ax + cy, bx + dy)."""
        a, b, _, c, d, *_ = matrix
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def upright(self, pixels: Array) -> Array:
        if self.transpose:
            pixels = cv2.transpose(pixels)
        if self.mirror_x and self.mirror_y:
            return cv2.flip(pixels, -1)
        return cv2.flip(pixels, int(self.mirror_x)) if self.mirror_x or self.mirror_y else pixels
