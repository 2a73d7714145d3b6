import json

import pytest

from tests.cli.test_commands import run


@pytest.mark.parametrize("text", ["labels/classes", "names.tx", r"data\coco", "a,b/names.tx", "COCO.NAMES"])
def test_a_mistyped_path_is_no_class_name(text):
    assert "Cannot read" in run("inspect", "face-starter", "--names", text, status=1).stderr


@pytest.mark.parametrize(
    ("text", "name"), [("head", "head"), ("n/a,", "n/a"), ("St. Bernard", "St. Bernard")]
)
def test_a_lone_name_is_one(text, name):
    assert json.loads(run("inspect", "face-starter", "--names", text, "--json").stdout)["names"] == [name]
