"""Writes a checked model for a target. Verifying needs only a plain install; exporting needs [export]."""

from detsdk.export.agreement import Agreement
from detsdk.export.run import Export, export_model
from detsdk.export.verification import verify

__all__ = ["Agreement", "Export", "export_model", "verify"]
