"""Runs any supported file, such as a YOLOv8 or YOLO11 export: python examples/any_model.py MODEL PHOTO"""

import sys

from detsdk import Detector

with Detector.from_file(sys.argv[1]) as detector:
    print(f"{detector.spec.family} on {detector.runtime}")
    print(detector.detect(sys.argv[2]))
