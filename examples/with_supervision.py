"""Hands detections to supervision's annotators: python examples/with_supervision.py PHOTO"""

import sys
from pathlib import Path

import supervision

from detsdk import Detector, load_image, save_image

photo = Path(sys.argv[1])
image = load_image(photo)
detections = Detector.pretrained("face-starter").detect(image).to_supervision()
for annotator in (supervision.BoxCornerAnnotator(), supervision.LabelAnnotator()):
    image = annotator.annotate(image, detections)
save_image(f"out/{photo.stem}-supervision.jpg", image)
print(f"Annotated {len(detections)} faces in out/")
