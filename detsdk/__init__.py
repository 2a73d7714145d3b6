"""Run and export YOLOv5 and YOLO5Face detectors on ONNX Runtime, ncnn, MNN and NNIE, without PyTorch."""

from detsdk.detections import Detections
from detsdk.detector import Detector
from detsdk.errors import DetsdkError
from detsdk.export import export_model
from detsdk.media.image import load_image, save_image
from detsdk.spec import ModelSpec
from detsdk.tasks.batch import detect_many
from detsdk.tasks.bench import benchmark
from detsdk.tasks.evaluation import evaluate_coco, evaluate_wider
from detsdk.tasks.faces import align_faces, blur_faces
from detsdk.tasks.inspection import inspect_model
from detsdk.tasks.result_file import ResultFile
from detsdk.tasks.tiling import detect_tiled
from detsdk.tasks.verify import verify
from detsdk.tasks.video import VideoSource, detect_video
from detsdk.tasks.video_writer import VideoWriter

__version__ = "0.1.0"
__all__ = [
    "Detections",
    "Detector",
    "DetsdkError",
    "ModelSpec",
    "ResultFile",
    "VideoSource",
    "VideoWriter",
    "align_faces",
    "benchmark",
    "blur_faces",
    "detect_many",
    "detect_tiled",
    "detect_video",
    "evaluate_coco",
    "evaluate_wider",
    "export_model",
    "inspect_model",
    "load_image",
    "save_image",
    "verify",
]
