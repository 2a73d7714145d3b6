"""Remembers which files of an output folder detsdk wrote, so that it replaces those and no others."""

import json
from pathlib import Path

from detsdk.errors import OutputError
from detsdk.files import read_text

LEDGER_NAME = ".detsdk-output"


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / LEDGER_NAME
        self._ours = set(read_text(self._path, OutputError).splitlines()) if self._path.exists() else set()

    def claim(self, path: Path) -> None:
        """Call it before writing `path`."""
        entry = json.dumps(path.relative_to(self._folder).as_posix())
        if entry in self._ours:
            return
        if path.exists():
            raise OutputError(
                f"{path} exists and detsdk did not write it. Move it, or choose another folder."
            )
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as stream:
            stream.write(f"{entry}\n")
        self._ours.add(entry)
