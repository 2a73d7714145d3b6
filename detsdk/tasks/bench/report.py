"""A benchmark's rows, as data and as a chart."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detsdk.files import PathLike
from detsdk.tasks.bench.measure import STAGES
from detsdk.tasks.charts import figure_file


@dataclass(frozen=True)
class Benchmark:
    conditions: dict[str, Any]
    rows: list[dict[str, Any]]
    """Fastest first. A row that failed has `error`. One that failed, disagrees or is emulated has no `rank`."""

    @classmethod
    def ranked(cls, conditions: dict[str, Any], rows: list[dict[str, Any]]) -> "Benchmark":
        real = [
            row
            for row in rows
            if "error" not in row and not row["emulated"] and (row["agreement"] or {}).get("passed", True)
        ]
        real.sort(key=lambda row: row["total_ms"]["median"])
        rest = [row | {"rank": None} for row in rows if row not in real]
        return cls(conditions, [row | {"rank": rank} for rank, row in enumerate(real, 1)] + rest)

    def to_dict(self) -> dict[str, Any]:
        return {**self.conditions, "rows": self.rows}

    def save_chart(self, path: PathLike) -> None:
        """Median time per stage, for the ranked rows."""
        rows = [row for row in self.rows if row["rank"]][::-1]
        with figure_file(Path(path), (8, 1.5 + 0.55 * len(rows)), "bench") as axes:
            places, start = np.arange(len(rows)), np.zeros(len(rows))
            for stage in STAGES:
                times = np.array([row[f"{stage}_ms"]["median"] for row in rows])
                bars = axes.barh(places, times, left=start, label=stage)
                start += times
            axes.bar_label(bars, [f"{row['total_ms']['median']:.1f}" for row in rows], padding=4)
            axes.set_yticks(places, [f"{row['backend']} {row['precision']}\n{row['file']}" for row in rows])
            axes.set(xlabel="Median milliseconds per image", title=self.conditions["model"])
            axes.margins(x=0.1)
            axes.figure.legend(loc="outside lower center", ncols=len(STAGES), frameon=False)
