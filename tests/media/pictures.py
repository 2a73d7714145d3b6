"""Encoded pictures that the tests of reading share."""

import io

from PIL import Image


def encoded(image, form, **options):
    stream = io.BytesIO()
    image.save(stream, form, **options)
    return stream.getvalue()


NOISE = encoded(Image.effect_noise((200, 200), 60), "JPEG")
