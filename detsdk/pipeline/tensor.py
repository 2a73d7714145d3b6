"""Writes a letterboxed image straight into the tensor that a model takes."""

import threading

import numpy as np

from detsdk.arrays import Array
from detsdk.media.pixels import as_grey, planes_of, resize_into
from detsdk.pipeline.letterbox import Letterbox
from detsdk.spec import Preprocess


def gain_and_offset(preprocess: Preprocess) -> tuple[Array, Array]:
    """Return, for each channel, what a byte is multiplied by and what is then added."""
    deviation, mean = (
        np.array(values[: preprocess.channels]) for values in (preprocess.deviation, preprocess.mean)
    )
    return (preprocess.pixel_max / 255 / deviation).astype(np.float32), (-mean / deviation).astype(np.float32)


class TensorWriter:
    """Turns images into input tensors.

    Keeps one tensor per thread, so a stream of equal frames allocates and pads it once.
    """

    def __init__(
        self,
        preprocess: Preprocess,
        channels_last: bool = False,
        as_bytes: bool = False,
        keeps_bgr: bool = False,
    ) -> None:
        """With `keeps_bgr`, a tensor of RGB bytes is a reversed view of BGR ones, which saves converting them."""
        self._preprocess, self._channels_last, self._keeps_bgr = preprocess, channels_last, keeps_bgr
        unchanged: tuple[Array, Array] = (
            np.ones(preprocess.channels, np.uint8),
            np.zeros(preprocess.channels, np.uint8),
        )
        self._gain, self._offset = unchanged if as_bytes else gain_and_offset(preprocess)
        self._kept = threading.local()

    def write(self, image: Array, letterbox: Letterbox) -> Array:
        """Return the image as a batch of one, which is valid until this thread's next call."""
        tensor = self._padded(letterbox)
        if tensor.dtype == np.uint8 and self._channels_last and self._preprocess.channels == 3:
            is_rgb = self._preprocess.channel_order == "rgb"
            resize_into(image, tensor[0][letterbox.window], to_rgb=is_rgb and not self._keeps_bgr)
            return tensor[..., ::-1] if is_rgb and self._keeps_bgr else tensor
        pixels = letterbox.resize(image)
        planes = [as_grey(pixels)] if self._preprocess.channels == 1 else planes_of(pixels)
        for channel, plane in enumerate(planes[::-1] if self._preprocess.channel_order == "rgb" else planes):
            window = (tensor[0, ..., channel] if self._channels_last else tensor[0, channel])[
                letterbox.window
            ]
            np.multiply(plane, self._gain[channel], out=window)
            if self._offset[channel]:
                window += self._offset[channel]
        return tensor

    def _padded(self, letterbox: Letterbox) -> Array:
        """Return this thread's tensor, with the padding filled in for `letterbox`."""
        geometry = (letterbox.canvas, letterbox.inner)
        if getattr(self._kept, "geometry", None) != geometry:
            fill, (width, height) = self._preprocess.fill * self._gain + self._offset, letterbox.canvas
            if self._channels_last:  # by whole rows, since NumPy is slow to repeat three values
                tensor = np.full((1, height, width, len(fill)), np.tile(fill, (width, 1)))
            else:
                tensor = np.full((1, len(fill), height, width), fill[:, None, None])
            self._kept.tensor, self._kept.geometry = tensor, geometry
        return self._kept.tensor
