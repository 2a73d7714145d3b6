"""Reads ground truth from COCO JSON or YOLO text into one form, with the model's class ids."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detsdk.arrays import Size
from detsdk.errors import LabelError
from detsdk.files import read_text
from detsdk.media.image import list_images
from detsdk.spec import ModelSpec
from detsdk.tasks.coco_classes import COCO_CATEGORY_IDS, category_ids

_SLACK = 0.05  # labelling tools let a box overhang the image a little


@dataclass(frozen=True)
class Label:
    class_id: int
    box: tuple[float, ...]
    """Left, top, width and height: in pixels, or as shares of the image if `relative`."""
    relative: bool = False
    crowd: bool = False
    area: float | None = None
    image_size: Size = (0, 0)
    """What the labels take the image's size to be, if they say."""


def read_labels(images: Path, labels: Path, spec: ModelSpec) -> dict[Path, list[Label]]:
    if labels.is_dir():
        found = _from_yolo(images, labels, spec)
    else:
        try:
            found = _from_coco(images, json.loads(read_text(labels, LabelError)), spec)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise LabelError(
                f"{labels} is not COCO annotations: {reason}. Give an instances JSON file or a folder of YOLO labels."
            ) from error
    if all(label.crowd for objects in found.values() for label in objects):
        raise LabelError(f"{labels} labels no object in any image of {images}. Check both paths.")
    return found


def _from_coco(folder: Path, stored: dict[str, Any], spec: ModelSpec) -> dict[Path, list[Label]]:
    """Over the listed images that are present, so that a subset can be scored against the whole file."""
    listed = [(Path(image["file_name"].replace("\\", "/")), image) for image in stored["images"]]
    present = [(folder / name, image) for name, image in listed if (folder / name).is_file()]
    if not present:  # the labels' folders are not these, so go by the names alone
        present = [(folder / name.name, image) for name, image in listed if (folder / name.name).is_file()]
    by_id: dict[Any, list[Label]] = {}
    found, sizes = {}, {}
    for path, image in present:
        if path in found:
            raise LabelError(
                f"Two labelled images could be {path}. Give the folder that the labels' paths start from."
            )
        found[path] = by_id[image["id"]] = []
        sizes[image["id"]] = (int(image.get("width") or 0), int(image.get("height") or 0))
    annotations = [item for item in stored["annotations"] if item["image_id"] in by_id]
    class_of = _classes_by_category(
        stored["categories"], {item["category_id"] for item in annotations}, spec.names
    )
    for item in annotations:
        left, top, width, height = map(float, item["bbox"])
        crowd, area = bool(int(item.get("iscrowd") or 0)), item.get("area")
        by_id[item["image_id"]].append(
            Label(
                class_of[item["category_id"]],
                (left, top, width, height),
                crowd=crowd,
                area=area and float(area),
                image_size=sizes[item["image_id"]],
            )
        )
    return found


def _classes_by_category(
    categories: list[dict[str, Any]], used: set[Any], names: tuple[str, ...]
) -> dict[Any, int]:
    """By name where the names agree, and otherwise by order, unless a name contradicts that."""
    class_named = {name.strip().casefold(): index for index, name in enumerate(names)}
    category_names = {item["id"]: str(item["name"]).strip().casefold() for item in categories}
    by_name = {key: class_named[name] for key, name in category_names.items() if name in class_named}
    if used <= by_name.keys():
        return by_name
    is_coco = category_ids(names) == COCO_CATEGORY_IDS and category_names.get(1) == "person"
    ordered = COCO_CATEGORY_IDS if is_coco else sorted(category_names)
    by_order = {key: index for index, key in enumerate(ordered)}
    if len(ordered) == len(names) and used <= by_order.keys() and by_name.items() <= by_order.items():
        return by_order
    stranger = min(used - by_name.keys())
    raise LabelError(
        f"The labels' category {category_names.get(stranger, stranger)!r} matches none of the model's "
        f"{len(names)} classes. Pass names= (--names) so that the model's names are the labels' own."
    )


def _from_yolo(images: Path, labels: Path, spec: ModelSpec) -> dict[Path, list[Label]]:
    """An image without a label file is background."""
    files = {
        Path(parent, name).relative_to(labels).with_suffix(""): Path(parent, name)
        for parent, _, names in os.walk(labels)
        for name in names
        if name.lower().endswith(".txt")
    }
    found = {}
    for image in list_images(images):
        file = files.get(image.relative_to(images if images.is_dir() else images.parent).with_suffix(""))
        lines = enumerate(read_text(file, LabelError).split("\n"), 1) if file else ()
        parsed = (_yolo_label(line, f"{file}, line {number}", spec) for number, line in lines if line.strip())
        found[image] = list(dict.fromkeys(parsed))  # upstream drops repeated rows too
    return found


def _yolo_label(line: str, place: str, spec: ModelSpec) -> Label:
    try:
        class_id, *values = map(float, line.split())
    except ValueError as error:
        raise LabelError(
            f"{place} is not numbers apart by spaces: {line.strip()[:60]!r}. Mend it."
        ) from error
    if not class_id.is_integer() or not 0 <= class_id < len(spec.names):
        raise LabelError(
            f"{place} has class {class_id:g}, but the model's run from 0 to {len(spec.names) - 1}."
        )
    if len(values) in (4, 4 + 2 * spec.landmarks, 4 + 3 * spec.landmarks):
        x, y, width, height = values = values[:4]
        box = (x - width / 2, y - height / 2, width, height)
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon
        xs, ys = values[::2], values[1::2]
        box = (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
    else:
        raise LabelError(
            f"{place} has {len(values) + 1} values. Write: class, centre x, centre y, width, height."
        )
    if min(box[2:]) < 0 or not all(
        math.isfinite(value) and -_SLACK <= value <= 1 + _SLACK for value in values
    ):
        raise LabelError(
            f"{place} has coordinates outside 0 to 1. Divide them by the image's width and height."
        )
    return Label(int(class_id), box, relative=True)
