"""Reads the TorchScript that detsdk writes, without PyTorch. Its code is parsed and never run."""

from detsdk.formats.torchscript.network import CONFIG_FILE, SPEC_FILE, read

__all__ = ["CONFIG_FILE", "SPEC_FILE", "read"]
