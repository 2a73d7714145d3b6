import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest

from detsdk import VideoSource, VideoWriter
from detsdk.errors import OptionError, OutputError
from tests.media.videos import decoded, make_video, moving_pictures, send_pictures, serving, tone_starts_at


def copy_of(source, path):
    with VideoSource(source) as video, VideoWriter(path, source=video) as writer:
        for _, seconds, image in video:
            writer.write(image, seconds)
    return path


def facts(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        return {
            "shape": codec.width * (stream.sample_aspect_ratio or 1) / Fraction(codec.height),
            "colours": (codec.colorspace, codec.color_primaries, codec.color_trc),
            "sounds": len(container.streams.audio),
        }


def times_of(path):
    times = np.array([frame.time for frame in decoded(path)])
    return times - times[0]


@pytest.mark.parametrize(
    ("name", "sound"), [("v.mp4", "aac"), ("v.mts", "ac3"), ("v.mov", "pcm_s16le"), ("v.mkv", "libopus")]
)
def test_a_copy_is_for_browsers_and_keeps_timing_and_sound(tmp_path, astronaut, name, sound):
    times = [*range(0, 1000, 50), *range(1000, 3000, 200)]
    source = make_video(tmp_path / name, moving_pictures(astronaut), times, sound=sound, rate=20)
    copy = copy_of(source, tmp_path / "copy.mp4")
    with av.open(str(copy)) as container:
        assert [stream.codec_context.name for stream in container.streams] == ["h264", "aac"]
        assert container.streams.video[0].format.name == "yuv420p"
    assert copy.read_bytes().index(b"moov") < copy.read_bytes().index(b"mdat")
    assert times_of(copy) * 1000 == pytest.approx(times, abs=0.5)
    assert tone_starts_at(copy) == pytest.approx(1, abs=0.03)
    assert copy.stat().st_size < 1.5 * source.stat().st_size


def test_a_copy_keeps_shape_and_colours_but_not_the_location(tmp_path, astronaut):
    def prepare(stream):
        codec = stream.codec_context
        codec.sample_aspect_ratio = Fraction(4, 3)
        codec.colorspace, codec.color_primaries, codec.color_trc = 9, 9, 18
        stream.set_display_rotation(90)
        stream.container.metadata["location"] = "+48.8584+002.2945/"

    red = np.full((64, 96, 3), (40, 40, 220), np.uint8)
    source = make_video(tmp_path / "v.mp4", [red] * 3, prepare=prepare)
    copy = copy_of(source, tmp_path / "copy.mp4")
    assert facts(copy) == {"shape": Fraction(1, 2), "colours": (9, 9, 18), "sounds": 0}
    for before, after in zip(*(decoded(path)[0].planes for path in (source, copy)), strict=True):
        assert bytes(after)[0] == pytest.approx(bytes(before)[0], abs=2)
    with av.open(str(source)) as original, av.open(str(copy)) as saved:
        assert "location" in original.metadata and "location" not in saved.metadata


@pytest.mark.parametrize("name", ["variable-rate.mp4", "wide-pixels.mp4", "hdr.mov"])
def test_copies_of_real_files_are_like_them(corpus, tmp_path, name):
    source = corpus / "inputs" / name
    copy = copy_of(source, tmp_path / "copy.mp4")
    assert facts(copy) == facts(source) and times_of(copy) == pytest.approx(times_of(source))
    before, after = (decoded(path)[5].to_ndarray(format="bgr24").astype(int) for path in (source, copy))
    assert np.abs(after - before).mean() < 5 and copy.stat().st_size < 1.3 * source.stat().st_size


@pytest.mark.parametrize("fps", [119.947, 30000 / 1001, 0.5])
def test_any_rate_and_size_can_be_written(tmp_path, astronaut, fps):
    picture = astronaut[:75, :101].copy()
    with VideoWriter(tmp_path / "v.mp4", fps) as writer:
        for _ in range(9):
            writer.write(picture)
        writer.write(astronaut)
        picture[:] = 0
    frames = decoded(tmp_path / "v.mp4")
    assert times_of(tmp_path / "v.mp4") == pytest.approx(np.arange(10) / fps, abs=1e-4)
    assert (
        np.abs(frames[8].to_ndarray(format="bgr24")[:75, :101].astype(int) - astronaut[:75, :101]).mean() < 6
    )


def test_an_interrupted_video_plays_and_replaces_nothing(tmp_path, astronaut):
    for count in (3, 4, 5):
        with pytest.raises(KeyboardInterrupt), VideoWriter(tmp_path / "v.mp4", 10) as writer:
            for picture in moving_pictures(astronaut, count):
                writer.write(picture)
            raise KeyboardInterrupt
    lengths = {path.name: len(decoded(path)) for path in tmp_path.iterdir()}
    assert lengths == {"v.mp4": 3, "v.interrupted.mp4": 4, "v.interrupted-2.mp4": 5}
    assert writer.path.name == "v.interrupted-2.mp4"


def test_a_live_recording_replaces_nothing(tmp_path, astronaut):
    (tmp_path / "v.mp4").write_text("yesterday")
    with (
        serving(lambda request, _, stopped: send_pictures(request, astronaut, 999, stopped, 0.01)) as address,
        VideoSource(address) as video,
        VideoWriter(tmp_path / "v.mp4", source=video) as writer,
    ):
        writer.write(next(iter(video))[2])
    assert (tmp_path / "v.mp4").read_text() == "yesterday" and len(decoded(tmp_path / "v-2.mp4")) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("frames", [2, 150])
def test_a_full_disk_is_an_error_and_keeps_the_good_file(tmp_path, frames):
    (tmp_path / "v.mp4").write_text("good")
    script = f"""
import resource, numpy, detsdk
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
with detsdk.VideoWriter("v.mp4", 10) as writer:
    for seed in range({frames}):
        writer.write(numpy.random.default_rng(seed).integers(0, 255, (128, 128, 3), numpy.uint8))
"""
    done = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "OutputError: Cannot write v.mp4: File too large" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"v.mp4": "good"}


def test_what_cannot_work_is_refused_at_once(tmp_path, clip):
    with pytest.raises(OutputError, match=r"\.mp4"):
        VideoWriter(tmp_path / "v.txt", 10)
    with pytest.raises(OptionError, match="fps"):
        VideoWriter(tmp_path / "v.mp4", 0)
    with VideoSource(clip) as video, pytest.raises(OutputError, match="overwrite an input"):
        VideoWriter(clip, source=video)
