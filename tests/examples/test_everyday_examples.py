"""The counting example and the web service, each run as its docstring says."""

import http.client
import json
import re
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from PIL import Image

from detsdk import Detector, count_objects
from tests.matching import assert_same
from tests.media.pictures import encoded

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_six_people_of_the_sample_video_are_counted(corpus):
    """Model-labelled by looking at every 14th frame: six come to the table, and each leaves to the right."""
    detector = Detector.from_file(corpus / "models/ultralytics/yolov8n.pt", size=320, threads=1)
    options = {"lines": {"door": (0.75, 0, 0.75, 1)}, "classes": "person", "motion": True}
    (totals,) = count_objects(detector, corpus / "video/people.mp4", **options)
    assert (totals["lines"]["door"]["in"], totals["lines"]["door"]["out"]) == (6, 0)


def test_the_example_counts_the_people_of_the_plaza(corpus):
    """In plaza-tracks.txt, a centre passes the middle 6 times to the right and 8 times to the left."""
    model, video = corpus / "models/ultralytics/yolo11n.pt", corpus / "video/plaza.mp4"
    printed = subprocess.check_output([sys.executable, EXAMPLES / "count_people.py", model, video], text=True)
    *events, last = printed.splitlines()
    came, went = map(int, re.fullmatch(r"In: (\d+), out: (\d+)", last).groups())
    assert abs(came - 6) + abs(went - 8) <= 2 and len(events) == came + went


@pytest.fixture(scope="module")
def post():
    pytest.importorskip("flask")
    command = [sys.executable, EXAMPLES / "web_service.py", "face-starter", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as server:
        try:
            announced = (re.search(r"Running on .*?//([\d.]+):(\d+)", line) for line in server.stderr)
            host, port = next(filter(None, announced)).groups()
            assert host == "127.0.0.1"

            def post(body, query="", **headers):
                connection = http.client.HTTPConnection(host, int(port), timeout=60)
                names = {name.replace("_", "-"): value for name, value in headers.items()}
                connection.request("POST", f"/detect{query}", body, names)
                with connection.getresponse() as response:
                    return response.status, json.load(response)

            yield post
        finally:
            server.terminate()


def test_the_service_detects_in_a_body_or_a_form(post, astronaut, face_detector):
    png = cv2.imencode(".png", astronaut)[1].tobytes()
    status, found = post(png, content_type="application/x-www-form-urlencoded")  # as curl sends it
    assert (status, found["width"], found["class_name"]) == (200, 512, ["face"])
    assert_same(found, face_detector.detect(astronaut), pixels=0.01)
    form = (
        b'--x\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n%b\r\n--x--\r\n' % png
    )
    assert post(form, content_type="multipart/form-data; boundary=x") == (200, found)
    assert post(png, "?confidence=1")[1]["xyxy"] == []
    assert [post(png, f"?confidence={value}")[0] for value in ("high", "2", "nan")] == [400] * 3


def test_the_service_refuses_what_is_no_picture_or_too_large(post):
    for body in (b"", b"not a picture"):
        status, answer = post(body)
        assert status == 400 and "The data" in answer["error"]
    assert post(b"", content_length="20000001")[0] == 413
    assert post(iter([bytes(20_000_001)]))[0] == 413


def test_the_service_refuses_a_huge_picture_in_a_small_file(post):
    data = encoded(Image.new("1", (8000, 7000)), "PNG")
    status, answer = post(data)
    assert len(data) < 30_000 and status == 400 and "52 megapixels" in answer["error"]
