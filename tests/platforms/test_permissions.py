"""On Windows, a folder made with mode 0o700 admits its owner alone, and files keep that when moved out of it.

Neither Linux nor Wine shows this, so these tests follow where each file comes from.
"""

import os
import tempfile
from pathlib import Path

import pytest

from detsdk import ResultFile, VideoWriter, detect_many, export_model, save_image


@pytest.fixture
def kept_private(monkeypatch):
    """Fills with the files and folders that are renamed out of a private folder."""
    private, moved = [], []
    mkdir = os.mkdir

    def making(path, mode=0o777, **options):
        if mode == 0o700:
            private.append(Path(path))
        mkdir(path, mode, **options)

    def following(rename):
        def renaming(old, new):
            if any(Path(old).is_relative_to(p) and not Path(new).is_relative_to(p) for p in private):
                moved.append(Path(new))
            rename(old, new)

        return renaming

    monkeypatch.setattr(os, "mkdir", making)
    monkeypatch.setattr(os, "rename", following(os.rename))
    monkeypatch.setattr(os, "replace", following(os.replace))
    return moved


def test_the_fault_would_be_seen(kept_private, tmp_path):
    with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
        Path(folder, "a").touch()
        Path(folder, "a").replace(tmp_path / "b")
    assert kept_private == [tmp_path / "b"]


def test_a_video_takes_its_folders_permissions(kept_private, tmp_path, astronaut):
    with VideoWriter(tmp_path / "a.mp4", 10) as writer:
        writer.write(astronaut[:32, :32])
    assert (tmp_path / "a.mp4").exists() and kept_private == []


def test_labels_take_their_folders_permissions(kept_private, tmp_path, astronaut, face_detector):
    save_image(tmp_path / "a.png", astronaut[:32, :32])
    detector = face_detector.with_size(32)
    with ResultFile(tmp_path / "labels", detector, format="yolo") as results:
        for result in detect_many(detector, tmp_path / "a.png"):
            results.write(result.to_dict())
    assert (tmp_path / "labels/a.txt").exists() and kept_private == []


def test_an_export_takes_its_folders_permissions(kept_private, tmp_path):
    tiny = Path(__file__).parents[1] / "released/format-1/tiny.pt"
    assert export_model(tiny, "onnx", tmp_path / "out", size=64).path.exists() and kept_private == []
