import http.server
import threading
import time

import cv2
import pytest

from detsdk import VideoSource, VideoWriter, detect_video
from detsdk.errors import ImageError


@pytest.fixture(scope="module")
def detector(face_detector):
    return face_detector.with_size(160)


def test_a_file_drops_no_frame_however_slow_the_reader(detector, clip):
    frames = []
    for frame in detect_video(detector, clip):
        time.sleep(0.005)
        frames.append(frame)
    assert [frame.index for frame in frames] == list(range(40))
    assert [frame.time for frame in frames] == pytest.approx([index / 20 for index in range(40)])
    travelled = frames[0].detections.xyxy[0, 0] - frames[-1].detections.xyxy[0, 0]
    assert travelled == pytest.approx(2 * 39, abs=8)


def test_a_stream_drops_stale_frames_and_hides_its_password(detector, astronaut):
    picture = cv2.imencode(".jpg", astronaut[::4, ::4])[1].tobytes()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (
        len(picture),
        picture,
    )

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for _ in range(300):
                self.wfile.write(part)

    with http.server.HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        video = VideoSource(f"http://me:secret@127.0.0.1:{server.server_port}/cam?token=secret")
        assert video.live and "secret" not in video.name
        seen = []
        for frame in detect_video(detector, video):
            time.sleep(0.05)
            seen.append(frame.index)
    assert seen == sorted(set(seen)) and len(seen) < 150 and seen[-1] >= 298


def test_leaving_the_loop_stops_the_reader(detector, clip):
    before = threading.active_count()
    frames = detect_video(detector, clip)
    next(frames)
    frames.close()
    assert threading.active_count() <= before


@pytest.mark.parametrize(
    ("share", "cause"), [(None, "does not exist"), (0, "not a video"), (0.6, "truncated")]
)
def test_a_bad_file_names_its_cause(detector, clip, tmp_path, share, cause):
    if share is not None:
        (tmp_path / "v.avi").write_bytes(clip.read_bytes()[: int(share * clip.stat().st_size)])
    with pytest.raises(ImageError, match=cause):
        list(detect_video(detector, tmp_path / "v.avi"))


def test_every_frame_of_a_real_video_comes_out(corpus, face_detector):
    frames = detect_video(face_detector.with_size(64), corpus / "video/people.mp4")
    assert [frame.index for frame in frames] == list(range(1394))


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4"])
def test_a_file_that_lacks_only_its_end_is_told_from_a_whole_one(detector, astronaut, tmp_path, suffix):
    path = tmp_path / f"v{suffix}"
    with VideoWriter(path, 20) as writer:
        for shift in range(30):
            writer.write(astronaut[shift * 9 :][:128, :128].copy())
    assert len(list(detect_video(detector, path))) == 30
    path.write_bytes(path.read_bytes()[:-1500])
    with pytest.raises(ImageError, match="truncated"):
        list(detect_video(detector, path))
