import subprocess
import sys
import time
from operator import length_hint

import av
import cv2
import numpy as np
import pytest

from detsdk import DamagedVideoError, VideoSource
from detsdk.errors import ImageError, OptionError
from tests.media.videos import decoded, make_video, moving_pictures, read, send_pictures, serving

FAST_START = {"container_options": {"movflags": "faststart"}}


@pytest.mark.parametrize(
    "name", ["a.mp4", "a.MOV", "a.3gp", "a.avi", "a.mkv", "a.flv", "a.ts", "a.m2ts", "%d é.mts"]
)
def test_a_sound_file_gives_every_frame_in_time(tmp_path, astronaut, name):
    pictures = moving_pictures(astronaut)
    frames, error = read(make_video(tmp_path / name, pictures, sound="aac"))
    assert error is None
    assert [seconds for _, seconds, _ in frames] == pytest.approx([index / 10 for index in range(30)])
    assert np.abs(frames[17][2].astype(int) - pictures[17]).mean() < 6


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_variable_rate_is_not_damage(tmp_path, astronaut, suffix):
    times = [*range(0, 1500, 100), *range(4000, 5500, 100)]
    frames, error = read(make_video(tmp_path / f"v{suffix}", moving_pictures(astronaut), times, sound="aac"))
    assert error is None and [round(1000 * seconds) for _, seconds, _ in frames] == times


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", "libx264"), (".mkv", "libx264"), (".ts", "libx264"), (".avi", "mjpeg")]
)
def test_reading_goes_on_past_damage_and_then_reports_it(tmp_path, astronaut, suffix, codec):
    path = make_video(tmp_path / f"v{suffix}", moving_pictures(astronaut, 100, 256), codec=codec)
    data, last = bytearray(path.read_bytes()), decoded(path)[-1].to_ndarray(format="bgr24")
    start, size = len(data) // 3, len(data) // 10
    data[start : start + size] = bytes(size)
    path.write_bytes(data)
    frames, error = read(path)
    assert isinstance(error, DamagedVideoError) and f"{len(frames)} frames" in str(error)
    assert 60 < len(frames) < 100 and (frames[-1][2] == last).all()


def test_most_holes_inside_one_h264_frame_are_reported(tmp_path, astronaut):
    """H.264 has no checksum, so some holes decode as a picture."""
    path = make_video(tmp_path / "v.mp4", moving_pictures(astronaut, 30, 256))
    with av.open(str(path)) as container:
        keyframes = [packet for packet in container.demux() if packet.is_keyframe and packet.size]
    data, reported = path.read_bytes(), []
    for packet in keyframes:
        for start in range(packet.pos + 1000, packet.pos + packet.size - 512, 512):
            path.write_bytes(data[:start] + bytes(512) + data[start + 512 :])
            reported.append(isinstance(read(path)[1], DamagedVideoError))
    assert len(reported) > 20 and np.mean(reported) > 0.8


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".flv"])
def test_a_file_that_lacks_half_of_its_last_frame_is_truncated(tmp_path, astronaut, suffix):
    path = make_video(tmp_path / f"v{suffix}", moving_pictures(astronaut), **FAST_START)
    with av.open(str(path)) as container:
        last = [packet for packet in container.demux() if packet.size][-1]
    path.write_bytes(path.read_bytes()[: last.pos + last.size - 2])
    assert isinstance(read(path)[1], DamagedVideoError)


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phone_s_video_comes_out_upright(tmp_path, astronaut, degrees, mirrored):
    stored = np.ascontiguousarray(astronaut[:96, 150:310])
    path = make_video(
        tmp_path / "v.mp4",
        [stored] * 2,
        prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    upright = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(read(path)[0][0][2].astype(int) - upright).mean() < 6


def test_interlaced_video_loses_its_combing(tmp_path, astronaut):
    pictures = moving_pictures(astronaut, 6)
    for step, picture in enumerate(pictures):
        picture[1::2] = np.roll(picture, 8 + step, axis=1)[1::2]
    path = make_video(
        tmp_path / "v.mts", pictures, prepare=lambda stream: stream.options.update(flags="+ildct")
    )
    frames, error = read(path)
    combing = [np.abs(np.diff(each.astype(int), axis=0)).mean() for each in (pictures[3], frames[3][2])]
    assert error is None and len(frames) == 6 and combing[1] < combing[0] / 2


@pytest.mark.parametrize(
    ("name", "count"),
    [("trimmed.mp4", 5), ("remuxed.avi", 30), ("clip.mts", 30), ("clip.3gp", 30), ("hole.mp4", 28)],
)
def test_real_files_give_their_frames(corpus, name, count):
    frames, error = read(corpus / "inputs" / name)
    assert len(frames) == count and (error is not None) == (name == "hole.mp4")


def test_python_exits_cleanly_with_a_source_left_open(clip):
    script = "import sys, detsdk; video = detsdk.VideoSource(sys.argv[1]); next(iter(video))"
    done = subprocess.run([sys.executable, "-c", script, clip], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("options", [{"timeout": 0}, {"reconnect": -1}, {"timeout": "long"}])
def test_limits_are_checked(clip, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        VideoSource(clip, **options)


def test_a_live_stream_drops_stale_frames_and_hides_its_password(astronaut):
    def respond(request, number, stopped):
        send_pictures(request, astronaut[::4, ::4], 300, stopped)

    seen = []
    with serving(respond) as address, VideoSource(address, reconnect=0) as video:
        assert video.live and "secret" not in video.name
        with pytest.raises(ImageError, match="dropped") as failure:
            for index, _, _ in video:
                time.sleep(0.05)
                seen.append(index)
    assert "secret" not in str(failure.value)
    assert seen == sorted(set(seen)) and len(seen) < 150 and seen[-1] >= 298


@pytest.mark.parametrize("stalls", [False, True])
def test_a_stream_is_reconnected_and_in_the_end_fails(astronaut, stalls):
    def respond(request, number, stopped):
        if number > 1:
            request.send_error(503)
            return
        send_pictures(request, np.full((64, 64, 3), 200 * number, np.uint8), 10, stopped)
        stopped.wait(30 * stalls)

    with serving(respond) as address:
        frames, error = read(address, live=False, timeout=0.4, reconnect=0.8)
    assert "could not be reconnected within 0.8 s" in str(error)
    assert [index for index, _, _ in frames] == list(range(len(frames)))
    assert {round(image.mean(), -1) for _, _, image in frames} == {0, 200}
    assert (np.diff([seconds for _, seconds, _ in frames]) > 0).all()


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
@pytest.mark.parametrize("share", [1, 0.6])
def test_a_file_on_a_server_ends_normally_only_if_it_is_whole(tmp_path, astronaut, suffix, share):
    data = make_video(tmp_path / f"v{suffix}", moving_pictures(astronaut), **FAST_START).read_bytes()

    def respond(request, number, stopped):
        request.send_response(200)
        request.send_header("Content-Length", str(len(data)))
        request.end_headers()
        request.wfile.write(data[: round(share * len(data))])

    with serving(respond) as address:
        frames, error = read(address)
    assert (len(frames) == 30 and error is None) if share == 1 else "truncated" in str(error)


def test_a_live_stream_keeps_its_own_times_across_a_drop(tmp_path, astronaut):
    scenes = [
        make_video(tmp_path / "v.ts", moving_pictures(each)).read_bytes() for each in (astronaut, ~astronaut)
    ]

    def respond(request, number, stopped):
        request.send_response(200 if number < 2 else 503)
        request.end_headers()
        request.wfile.write(scenes[number % 2])

    with serving(respond) as address:
        frames, error = read(address, live=False, reconnect=0.4)
    steps = np.diff([seconds for _, seconds, _ in frames])
    assert "reconnected" in str(error) and steps.min() > 0
    assert np.delete(steps, 29) == pytest.approx([0.1] * 58)


def test_an_address_that_is_refused_does_not_show_its_password():
    with serving(lambda request, *_: request.send_error(401)) as address:
        error = read(address)[1]
    assert "401" in str(error) and "secret" not in str(error) and error.__cause__ is None


def test_a_camera_that_is_unplugged_is_an_error(clip, monkeypatch):
    """OpenCV reads a file as it would the camera, and can open it only once."""
    capture = cv2.VideoCapture
    names = iter([str(clip)])
    monkeypatch.setattr(
        cv2, "VideoCapture", lambda index: capture(next(names)) if length_hint(names) else capture()
    )
    frames, error = read(0, live=False, reconnect=0.2)
    assert len(frames) == 40 and "camera 0 dropped" in str(error)
