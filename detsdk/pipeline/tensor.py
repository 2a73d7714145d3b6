"""Writes a letterboxed image straight into the tensor that a model takes."""

import threading
from dataclasses import dataclass

import cv2
import numpy as np

from detsdk.arrays import Array
from detsdk.pipeline.letterbox import FILL, Letterbox


@dataclass(frozen=True)
class TensorFormat:
    channel_order: str = "rgb"
    pixel_max: int = 1
    """What white becomes in a float tensor."""
    channels_last: bool = False
    as_bytes: bool = False
    channels: int = 3


class TensorWriter:
    """Keeps one tensor per thread, so a stream of equal frames allocates and pads it once."""

    def __init__(self, form: TensorFormat) -> None:
        self._form = form
        self._scale = np.uint8(1) if form.as_bytes else np.float32(form.pixel_max / 255)
        self._kept = threading.local()

    def write(self, image: Array, letterbox: Letterbox) -> Array:
        """A batch of one, valid until this thread's next call."""
        tensor = self._padded(letterbox)
        pixels = letterbox.resize(image)
        if self._form.channels == 1:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)[..., None]
        rows, columns = letterbox.window
        step = -1 if self._form.channel_order == "rgb" else 1
        if not self._form.channels_last:
            for channel, plane in enumerate(cv2.split(pixels)[::step]):
                np.multiply(plane, self._scale, out=tensor[0, channel, rows, columns])
        elif self._form.as_bytes:
            tensor[0, rows, columns] = pixels[..., ::step]
        else:
            np.multiply(pixels[..., ::step], self._scale, out=tensor[0, rows, columns])
        return tensor

    def _padded(self, letterbox: Letterbox) -> Array:
        geometry = (letterbox.canvas, letterbox.inner)
        if getattr(self._kept, "geometry", None) != geometry:
            width, height = letterbox.canvas
            depth = self._form.channels
            shape = (1, height, width, depth) if self._form.channels_last else (1, depth, height, width)
            self._kept.tensor = np.full(shape, FILL * self._scale, self._scale.dtype)
            self._kept.geometry = geometry
        return self._kept.tensor
