"""Follows faces through a video, a camera or a stream: python examples/video.py SOURCE OUTPUT.mp4"""

import sys

from detsdk import Detector, VideoSource, VideoWriter, detect_video

source, output = sys.argv[1:]
detector = Detector.pretrained("face-starter")
video = VideoSource(int(source) if source.isdecimal() else source)
with VideoWriter(output, source=video) as writer:
    for frame in detect_video(detector, video):
        print(f"{frame.time:.2f} s: {len(frame.detections)} faces")
        writer.write(frame.detections.draw(frame.image), frame.time)
