"""Counts the people who cross a line: python examples/count_people.py MODEL SOURCE --line 0.5 0 0.5 1

It needs: pip install supervision rich && pip install --no-deps trackers
(trackers asks for opencv-python, which would be installed over the OpenCV that detsdk uses.)
"""

import argparse
from contextlib import nullcontext, suppress

import supervision
from trackers import ByteTrackTracker

from detsdk import Detector, VideoSource, VideoWriter, detect_video

parser = argparse.ArgumentParser(description="Count the people who cross a line.")
parser.add_argument("model")
parser.add_argument("source", help="a video, a camera's number or a stream's address")
parser.add_argument(
    "--line",
    nargs=4,
    type=float,
    default=(0.5, 0, 0.5, 1),
    metavar=("X1", "Y1", "X2", "Y2"),
    help="its ends, as shares of the frame; drawn downwards, 'in' is from left to right",
)
parser.add_argument("--class", dest="name", default="person", help="the model's class to count")
parser.add_argument("--size", type=int, help="the long side that the model runs at")
parser.add_argument("--save", metavar="FILE.mp4", help="write the video with its tracks and counts")
arguments = parser.parse_args()

detector = Detector.load(arguments.model, size=arguments.size)
video = VideoSource(int(arguments.source) if arguments.source.isdecimal() else arguments.source)
# Sure boxes start a track, and doubtful ones only keep it alive. So the detector's own threshold is low.
tracker = ByteTrackTracker(frame_rate=video.fps, track_activation_threshold=0.5, high_conf_det_threshold=0.5)
frames = detect_video(detector, video, confidence=0.1, classes=arguments.name)
line = None

writer = VideoWriter(arguments.save, source=video) if arguments.save else None
with suppress(KeyboardInterrupt), writer or nullcontext():
    for frame in frames:
        if line is None:
            height, width = frame.image.shape[:2]
            x1, y1, x2, y2 = arguments.line
            ends = supervision.Point(x1 * width, y1 * height), supervision.Point(x2 * width, y2 * height)
            # The centre must stay across for two frames, so that a box that jitters on the line is not counted.
            line = supervision.LineZone(*ends, [supervision.Position.CENTER], minimum_crossing_threshold=2)
        tracked = tracker.update(frame.detections.to_supervision())
        tracked = tracked[tracked.tracker_id >= 0]  # a track is -1 until it is confirmed
        for direction, crossed in zip(("in", "out"), line.trigger(tracked), strict=True):
            for track in tracked.tracker_id[crossed]:
                print(f"{frame.time:.1f} s: track {track} went {direction}")
        if writer:
            picture = supervision.BoxAnnotator().annotate(frame.image.copy(), tracked)
            writer.write(supervision.LineZoneAnnotator().annotate(picture, line), frame.time)

print(f"In: {line.in_count}, out: {line.out_count}" if line else "There were no frames.")
