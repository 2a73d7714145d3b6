"""Evidence in, ModelSpec out. A fact comes from an argument, a spec, metadata or a probe, in that order."""

from detsdk.identify.given import Given
from detsdk.identify.probe import tensor_format
from detsdk.identify.stored import adopt, embedded_spec, stored_spec
from detsdk.identify.survey import survey

__all__ = ["Given", "adopt", "embedded_spec", "stored_spec", "survey", "tensor_format"]
