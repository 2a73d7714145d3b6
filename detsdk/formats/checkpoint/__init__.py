"""Reads YOLOv5 and YOLO5Face training checkpoints without PyTorch, and without running them."""

from detsdk.formats.checkpoint.network import read_graph

__all__ = ["read_graph"]
