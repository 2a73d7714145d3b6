"""Reads training checkpoints without PyTorch, and without running them."""

from detsdk.formats.checkpoint.network import read

__all__ = ["read"]
