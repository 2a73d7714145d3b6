"""What `detsdk detect` reads, and where it may write without harming any of it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from detsdk.errors import OutputError
from detsdk.media.image import walk_images
from detsdk.outputs import LEDGER_NAME
from detsdk.tasks.video import VIDEO_SUFFIXES, is_stream


class Sources:
    def __init__(self, arguments: Sequence[str], output_folders: Sequence[Path]) -> None:
        self.arguments = [_parsed(argument) for argument in arguments]
        paths = [item for item in self.arguments if isinstance(item, Path)]
        self._files = {path.resolve() for path in paths if not path.is_dir()}
        self._outputs = [folder.resolve() for folder in output_folders]
        folders = [Path(os.path.abspath(path if path.is_dir() else path.parent)) for path in paths]  # noqa: PTH100
        try:
            self.root = Path(os.path.commonpath(folders))
        except ValueError:  # no files, or several drives
            self.root = Path.cwd()
        for output in self._outputs:
            self._check(output, [path.resolve() for path in paths if path.is_dir()])

    def images(self, argument: Path) -> Iterator[Path]:
        if not argument.is_dir():
            yield argument
            return
        skipped = [argument / folder.relative_to(argument.resolve()) for folder in self._outputs
                   if folder.is_relative_to(argument.resolve())]  # fmt: skip
        yield from (path for path in walk_images(argument) if not any(map(path.is_relative_to, skipped)))

    def videos_within(self, argument: Path) -> int:
        return sum(map(is_video, argument.iterdir())) if argument.is_dir() else 0

    def destination(self, folder: Path, source: Path, ending: str = "") -> Path:
        """`source` mirrored below `folder`, so that equal names in different folders stay apart."""
        absolute = Path(os.path.abspath(source))  # noqa: PTH100  (unlike resolve, it keeps a link's own name)
        inside = absolute.relative_to(self.root if absolute.is_relative_to(self.root) else absolute.anchor)
        path = folder / inside.with_name(inside.name + ending)
        if (real := path.resolve()) in self._files or real == source.resolve():
            raise OutputError(f"Writing {path} would overwrite an input. Choose another folder.")
        return path

    def _check(self, output: Path, folders: list[Path]) -> None:
        """A folder within the sources is left out of them, but only if it holds nothing of the user's."""
        inside = any(output.is_relative_to(folder) for folder in folders)
        is_ours = (output / LEDGER_NAME).exists()
        holds_inputs = output in folders or (inside and not is_ours and any(walk_images(output)))
        root = self.root.resolve()
        mirrors = (output / folder.relative_to(root) for folder in folders if folder.is_relative_to(root))
        if holds_inputs or (not inside and any(m.is_relative_to(f) for m in mirrors for f in folders)):
            raise OutputError(f"Writing into {output} could overwrite an input. Choose another folder.")


def is_video(argument: Path | str | int) -> bool:
    return not isinstance(argument, Path) or (
        argument.suffix.lower() in VIDEO_SUFFIXES and not argument.is_dir()
    )


def _parsed(argument: str) -> Path | str | int:
    if is_stream(argument):
        return argument
    is_camera = argument.isdecimal() and len(argument) <= 3 and not Path(argument).exists()
    return int(argument) if is_camera else Path(argument)
