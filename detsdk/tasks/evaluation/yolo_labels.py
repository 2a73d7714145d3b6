"""Pairs YOLO text files with their images."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from detsdk.errors import LabelError
from detsdk.media.folders import is_hidden, is_image
from detsdk.media.image import list_images
from detsdk.spec import ModelSpec
from detsdk.tasks.evaluation.class_matching import match_classes
from detsdk.tasks.evaluation.data_yaml import Dataset, Split
from detsdk.tasks.evaluation.ground_truth import GroundTruth, folded, some_of
from detsdk.tasks.evaluation.yolo_rows import read_rows

log = logging.getLogger("detsdk")

# A word and four numbers, which no line of a classes.txt, an image list or a README is.
_LABEL_ROW = re.compile(rb"\s*\S+([ \t,;]+[-+.0-9eE]+){4}")


def read_yolo(images: Path, labels: Path, spec: ModelSpec) -> GroundTruth:
    """An image without a label file is background, unless a label file is also without an image."""
    root = images if images.is_dir() else images.parent
    pictures, files = list_images(images), _text_files(labels)
    paired = _pair({path: path.relative_to(root) for path in pictures}, files)
    used = set(paired.values())
    spare = [name for path, name in files.items() if path not in used and _holds_labels(path)]
    bare = [path.relative_to(root) for path in pictures if path not in paired]
    if spare and bare:
        raise LabelError(
            f"In {labels}, no image matches {some_of(spare)}, while no label file matches {some_of(bare)}. "
            "Give each file its image's name and subfolder. If those images are background, give each an "
            "empty label file."
        )
    objects = read_rows(list(paired.values()), spec)
    if len(spec.names) > 1:
        log.warning(
            "YOLO text files hold no class names, so their ids are taken to be the model's. "
            "To match classes by name, give the data set's YAML file (--data)."
        )
    return GroundTruth({path: objects[paired[path]] if path in paired else [] for path in pictures}, spare)


def read_split(
    dataset: Dataset, split: Split, spec: ModelSpec, wanted: Collection[int] | None
) -> GroundTruth:
    """An image without a label file is background, as it was in training."""
    paired: dict[Path, Path] = {}
    spare: list[Path] = []
    by_folder = defaultdict(list)
    for image in split.images:
        by_folder[image.parent].append(image)
    for folder, images in by_folder.items():
        files = _label_files_for(folder)
        paired |= _pair({image: Path(image.name) for image in images}, files)
        # A list may take only some of a folder's images, and the others' labels are not spare.
        names = (Path(path.name) for path in folder.iterdir() if is_image(path))
        stems = {folded(stem) for name in names for stem in (name, name.with_suffix(""))}
        unclaimed = (file for file, name in files.items() if folded(name.with_suffix("")) not in stems)
        spare += filter(_holds_labels, unclaimed)
    if not paired:
        raise LabelError(
            f"No image of {split.places[0]} has a label file. That of {split.images[0].name} would be "
            f"{_label_folder(split.images[0].parent) / split.images[0].stem}.txt. Put the labels there."
        )
    if bare := [Path(image.name) for image in split.images if image not in paired]:
        log.warning("No label file matches %s, so all that is found there counts as false.", some_of(bare))

    rows = read_rows(list(paired.values()), spec, dataset)
    used = {label.class_id for labels in rows.values() for label in labels}
    match = match_classes(dict(enumerate(dataset.names)), used, spec.names, wanted=wanted)
    ids = match.model_ids
    objects = {
        image: [
            replace(label, class_id=ids[label.class_id])
            for label in (rows[paired[image]] if image in paired else [])
            if label.class_id in ids
        ]
        for image in split.images
    }
    return GroundTruth(objects, [*split.absent, *spare], {}, frozenset(ids.values()), match.method)


def _label_folder(images: Path) -> Path:
    """The last `images` of the path becomes `labels`. Without one, labels lie beside their images."""
    parts = list(images.parts)
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            return Path(
                *parts[:index], "Labels" if parts[index] == "Images" else "labels", *parts[index + 1 :]
            )
    return images


def _label_files_for(images: Path) -> dict[Path, Path]:
    """Each with its bare name. Ultralytics follows a linked folder first, so its labels may be over there."""
    for folder in (_label_folder(images), _label_folder(images.resolve()), images):
        paths = sorted(folder.iterdir()) if folder.is_dir() else []
        if files := [path for path in paths if path.suffix.lower() == ".txt" and not is_hidden(path)]:
            return {path: Path(path.name) for path in files}
    return {}


def _text_files(folder: Path) -> dict[Path, Path]:
    """Each with its path below `folder`. Hidden ones, such as macOS's ._ files, are not labels."""

    def unreadable(error: OSError) -> NoReturn:
        raise LabelError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from error

    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = [name for name in folders if name[0] != "." and Path(parent, name).resolve() not in seen]
        found += [Path(parent, name) for name in names if name[0] != "." and name.lower().endswith(".txt")]
    return {path: path.relative_to(folder) for path in sorted(found)}


def _pair(pictures: dict[Path, Path], files: dict[Path, Path]) -> dict[Path, Path]:
    """The label file of a.jpg is a.txt or a.jpg.txt, in that spelling or else in one that differs by case."""
    exact, alike = defaultdict(list), defaultdict(list)
    for file, name in files.items():
        exact[name.with_suffix("")].append(file)
        alike[folded(name.with_suffix(""))].append(file)
    stems = {stem for name in pictures.values() for stem in (name, name.with_suffix(""))}
    taken = {file for stem in stems for file in exact[stem]}

    image_of: dict[Path, Path] = {}
    for picture, name in pictures.items():
        stem = name.with_suffix("")
        matches = exact[name] + exact[stem] or [
            file for file in alike[folded(name)] + alike[folded(stem)] if file not in taken
        ]
        if len(set(matches)) > 1:
            raise LabelError(f"{matches[0]} and {matches[1]} both label {picture}. Remove one.")
        if matches and (other := image_of.setdefault(matches[0], picture)) != picture:
            raise LabelError(
                f"{matches[0]} could label {other} or {picture}. Remove one image, or name each label file "
                f"after its whole image, as {picture.name}.txt."
            )
    return {picture: file for file, picture in image_of.items()}


def _holds_labels(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return _LABEL_ROW.match(stream.read(1024).removeprefix(b"\xef\xbb\xbf")) is not None
    except OSError as error:
        raise LabelError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
