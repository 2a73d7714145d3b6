"""Tables, JSON and progress bars."""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import click
from tqdm import tqdm


def printable(text: str) -> str:
    """Names come from files, so their control characters must not reach the terminal."""
    hidden = ("Cc", "Cs")
    return "".join(ascii(c)[1:-1] if c != "\n" and unicodedata.category(c) in hidden else c for c in text)


def say(text: str, *, err: bool = False) -> None:
    with tqdm.external_write_mode():
        click.echo(printable(text), err=err)


def say_json(value: Any) -> None:
    with tqdm.external_write_mode():
        click.echo(json.dumps(value))


def table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(_width(row[column]) for row in cells) for column in range(len(cells[0]))]
    padded = (
        [cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in cells
    )
    return "\n".join(indent + "  ".join(row).rstrip() for row in padded)


def progress(items: Iterable[Any], total: int | None, unit: str = "image") -> Iterable[Any]:
    """Shown on a terminal only, and only once a job has taken a moment."""
    return tqdm(items, total=total, unit=unit, disable=None, leave=False, delay=0.5)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
