"""Saves copies with the faces blurred: python examples/anonymise.py PHOTO|VIDEO|FOLDER OUTPUT_FOLDER [MODEL]"""

import sys

from detsdk import Detector, anonymise

source, folder, *model = sys.argv[1:]
# It is downloaded once, and misses far fewer faces than face-starter.
detector = Detector.load(model[0] if model else "yolov5n-0.5-face")
summary = anonymise(detector, source, folder)
print(summary)
sys.exit(1 if summary.errors else 0)
