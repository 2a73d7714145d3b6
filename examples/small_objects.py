"""Finds the faces that shrinking a large photograph would lose: python examples/small_objects.py PHOTO"""

import sys

from detsdk import Detector, detect_tiled

detector = Detector.pretrained("face-starter")
print(f"whole: {len(detector.detect(sys.argv[1]))} faces")
print(f"tiled: {len(detect_tiled(detector, sys.argv[1]))} faces")
