import cv2
import pytest

from detsdk import Detector, export_model

CANVAS = (288, 224)
"""Two of its heads are 18 and 9 cells wide, so their rows need padding on a board."""


@pytest.fixture(scope="session")
def photos(tmp_path_factory, astronaut):
    folder = tmp_path_factory.mktemp("photos")
    for name, picture in (("a", astronaut), ("b", astronaut[:256, ::-1]), ("c", astronaut[:300, 120:330])):
        cv2.imwrite(str(folder / f"{name}.png"), picture)
    return folder


@pytest.fixture(scope="session")
def face_export(tmp_path_factory, starter, photos):
    """The starter, exported once. Do not alter it."""
    folder = tmp_path_factory.mktemp("nnie") / "an export; $HOME"
    return export_model(starter, "nnie", folder, size=CANVAS, calibration=photos)


@pytest.fixture(scope="session")
def float_detector(face_export):
    return Detector.from_file(face_export.path, threads=1)
