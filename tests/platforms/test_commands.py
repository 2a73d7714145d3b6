"""Printed commands, in this system's real shell."""

import json
import os
import subprocess
import sys

import pytest

from detsdk.files import command_line

NAMES = ["plain", "two words", "R&D (new)", "it's", "$HOME;`x`", "a^b,c=d", "模型 é", "100%"]


@pytest.mark.parametrize("name", NAMES)
def test_a_command_runs_in_its_folder_with_its_words(tmp_path, name):
    folder = tmp_path / name
    folder.mkdir()
    (folder / "show.py").write_text("import json, os, sys; print(json.dumps([os.getcwd(), *sys.argv[1:]]))")
    words = [name, f"--onnx={folder / name}.onnx", f"{folder}{os.sep}", "last"]
    line = command_line([sys.executable, "show.py", *words], folder)
    here, *received = json.loads(subprocess.check_output(line, shell=True))
    assert folder.samefile(here) and received == words
