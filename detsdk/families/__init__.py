"""All that detsdk knows of particular detectors. docs/development.md shows how to add one."""

from detsdk.families import fastestdet, final, yolov5, yolov8

FAMILIES = {
    family.name: family
    for family in (
        yolov5.FAMILY,
        yolov8.FAMILY,
        fastestdet.FAMILY,
        final.FAMILY,
    )
}
NAMED_ANCHORS = {name: held for family in FAMILIES.values() for name, held in family.named_anchors.items()}
