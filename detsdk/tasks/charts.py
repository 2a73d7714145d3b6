"""One plain style for the charts that benchmarks and evaluations save."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detsdk.errors import OptionError
from detsdk.extras import require
from detsdk.outputs import replacing

CHART_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
# Without parse_math, a dollar sign in a file name would be read as a formula.
_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "text.parse_math": False, "font.size": 10}


def check_chart_path(path: Path, extra: str) -> None:
    """Lets a long job fail before it starts."""
    if path.suffix.lower() not in CHART_SUFFIXES:
        raise OptionError(f"Cannot draw a chart as {path.name}. Use one of: {' '.join(CHART_SUFFIXES)}")
    require("matplotlib", extra)


@contextmanager
def figure_file(path: Path, inches: tuple[float, float], extra: str) -> Iterator[Any]:
    """Yield axes to draw on, then save them."""
    check_chart_path(path, extra)
    with require("matplotlib", extra).rc_context(_STYLE):
        figure = require("matplotlib.figure", extra).Figure(figsize=inches, layout="constrained")
        yield figure.subplots()
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=130)
