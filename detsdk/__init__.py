"""Run and export YOLOv5 and YOLO5Face detectors on ONNX Runtime, ncnn, MNN and NNIE, without PyTorch."""

from detsdk.detections import Detections
from detsdk.detector import Detector
from detsdk.errors import DetsdkError
from detsdk.export import export_model
from detsdk.media.image import load_image, save_image
from detsdk.media.video_source import DamagedVideoError, VideoSource
from detsdk.media.video_writer import VideoWriter
from detsdk.spec import ModelSpec
from detsdk.tasks.anonymising import anonymise, anonymise_image, anonymise_video
from detsdk.tasks.batch import Result, detect_many
from detsdk.tasks.bench import benchmark
from detsdk.tasks.evaluation import evaluate_coco, evaluate_wider
from detsdk.tasks.faces import align_faces, blur_faces
from detsdk.tasks.inspection import inspect_model
from detsdk.tasks.result_file import ResultFile
from detsdk.tasks.summary import Summary
from detsdk.tasks.tiling import DetectOptions, TiledOptions, detect_tiled
from detsdk.tasks.verify import verify
from detsdk.tasks.video import Frame, detect_video

__version__ = "0.1.0"
__all__ = [
    "DamagedVideoError",
    "DetectOptions",
    "Detections",
    "Detector",
    "DetsdkError",
    "Frame",
    "ModelSpec",
    "Result",
    "ResultFile",
    "Summary",
    "TiledOptions",
    "VideoSource",
    "VideoWriter",
    "align_faces",
    "anonymise",
    "anonymise_image",
    "anonymise_video",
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
