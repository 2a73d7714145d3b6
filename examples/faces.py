"""Saves aligned crops for a recogniser: python examples/faces.py PHOTO"""

import sys
from pathlib import Path

from detsdk import Detector, align_faces, load_image, save_image

photo = Path(sys.argv[1])
image = load_image(photo)
found = Detector.pretrained("face-starter").detect(image)
for index, crop in enumerate(align_faces(image, found)):
    save_image(f"out/{photo.stem}-face{index}.png", crop)
print(f"Saved {len(found)} faces in out/")
