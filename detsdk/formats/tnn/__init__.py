"""Tencent TNN's pair of files: the layers as text in a .tnnproto, and their weights in a .tnnmodel."""

from detsdk.formats.tnn.network import read

__all__ = ["read"]
