"""The kinds of model file: how each is found, read, and what runs it."""

from detsdk.formats.table import FORMATS, Format, format_of

__all__ = ["FORMATS", "Format", "format_of"]
