"""Writes a checked model for a target. It needs the `export` extra."""

from detsdk.export.run import Export, export_model

__all__ = ["Export", "export_model"]
