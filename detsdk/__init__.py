"""Run and export YOLOv5 and YOLO5Face detectors on ONNX Runtime, ncnn, MNN and NNIE, without PyTorch."""

from detsdk.detections import Detections
from detsdk.detector import Detector
from detsdk.errors import DetsdkError
from detsdk.export import export_model, verify
from detsdk.pipeline.image import load_image
from detsdk.spec import ModelSpec

__version__ = "0.1.0"
__all__ = ["Detections", "Detector", "DetsdkError", "ModelSpec", "export_model", "load_image", "verify"]
