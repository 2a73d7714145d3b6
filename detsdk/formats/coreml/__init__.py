"""Apple's .mlpackage: a folder with a program in protobuf, and its weights in a file of blobs."""

from detsdk.formats.coreml.network import read

__all__ = ["read"]
