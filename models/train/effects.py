"""Changes of appearance that leave the labels where they are, and generated backgrounds."""

import math
import random

import cv2
import numpy as np

_LUMA = np.tile([0.299, 0.587, 0.114], (3, 1))
_RAMP = np.arange(256) / 255


def log_uniform(low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def random_colour() -> list[int]:
    return [random.randrange(256) for _ in range(3)]


def recolour(image: np.ndarray) -> np.ndarray:
    """Varies saturation, white balance, exposure, contrast and gamma."""
    saturation = 0.0 if random.random() < 0.1 else random.uniform(0.5, 1.5)
    cast = 0.25 if random.random() < 0.12 else 0.05
    gains = np.exp(np.random.normal(0, cast, (3, 1))) * log_uniform(0.6, 1.3)
    mix = gains * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    image = cv2.transform(image, np.column_stack([mix, np.full(3, random.uniform(-20, 30))]))
    if random.random() < 0.5:
        image = cv2.LUT(image, (255 * _RAMP ** log_uniform(0.6, 1.7)).astype(np.uint8))
    return image


def degrade(image: np.ndarray, face_height: float) -> np.ndarray:
    """Sometimes blurs, sharpens, shades or adds noise, never enough to hide a face of this height."""
    height, width = image.shape[:2]
    draw = random.random()
    if draw < 0.15:
        factor = min(1.0, max(14.0, face_height / random.uniform(1.5, 6)) / face_height)
        small = cv2.resize(cv2.blur(image, (3, 3)), None, fx=factor, fy=factor)
        image = cv2.resize(small, (width, height))
    elif draw < 0.2:
        length = 1 + 2 * round(face_height * random.uniform(0.01, 0.05))
        image = cv2.blur(image, random.choice([(length, 1), (1, length)]))
    elif draw < 0.35:
        amount = random.uniform(0.3, 1.2)
        image = cv2.addWeighted(image, 1 + amount, cv2.blur(image, (3, 3)), -amount, 0)
    if random.random() < 0.25:
        light = np.random.randint(60, 160, (4, 4, 1), np.uint8).repeat(3, axis=2)
        image = cv2.multiply(image, cv2.resize(light, (width, height)), scale=1 / 128)
    if random.random() < 0.2:
        noise = np.frombuffer(np.random.bytes(image.size), np.uint8).reshape(image.shape)
        strength = random.uniform(0.02, 0.12)
        image = cv2.addWeighted(image, 1, noise, strength, -127.5 * strength)
    return image


def occlude(image: np.ndarray, centre: np.ndarray, size: float, source: np.ndarray) -> None:
    """Covers up to about a third of a face with a patch of ``source`` or a plain ellipse, in place."""
    x, y = (round(value + size * random.uniform(-0.45, 0.45)) for value in centre)
    half_width, half_height = (max(1, round(size * random.uniform(0.1, 0.3))) for _ in range(2))
    if random.random() < 0.3:
        colour = source[random.randrange(source.shape[0]), random.randrange(source.shape[1])].tolist()
        cv2.ellipse(image, (x, y), (half_width, half_height), random.uniform(0, 180), 0, 360, colour, -1)
        return
    rows = slice(max(0, y - half_height), max(0, y + half_height))
    patch = image[rows, max(0, x - half_width) : max(0, x + half_width)]
    if patch.size:
        patch[:] = cv2.resize(source, patch.shape[1::-1])


def background(width: int, height: int) -> np.ndarray:
    """Draws a faceless picture of shapes and lettering over a mottled field, sharp or out of focus."""
    cells = round(log_uniform(1, 60))
    # Mostly shades of one colour, as natural textures are.
    shades = np.random.uniform(0.1, 1.3, (cells, cells, 1)) * (random_colour() + np.full(3, 200)) / 2
    tints = np.random.normal(0, log_uniform(2, 60), (cells, cells, 3))
    field = np.clip(shades + tints, 0, 255).astype(np.uint8)
    image = cv2.resize(field, (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(random.randrange(20)):
        at = (random.randrange(width), random.randrange(height))
        axes = [round(width * log_uniform(0.02, 0.4)) for _ in range(2)]
        draw = random.random()
        if draw < 0.5:
            thickness = random.choice([-1, -1, 2])
            cv2.ellipse(image, at, axes, random.uniform(0, 180), 0, 360, random_colour(), thickness)
        elif draw < 0.75:
            cv2.rectangle(image, (*at, *axes), random_colour(), -1)
        else:
            text = "".join(chr(random.randint(48, 122)) for _ in range(6))
            cv2.putText(image, text, at, cv2.FONT_HERSHEY_SIMPLEX, 0.3 + axes[0] / 40, random_colour(), 2)
    return defocus(image, round(log_uniform(1, 1 + width / 12)))


def defocus(image: np.ndarray, width: int) -> np.ndarray:
    """Two box blurs: close to a Gaussian, at a cost that does not grow with the width."""
    return cv2.blur(cv2.blur(image, (width, width)), (width, width))
