"""Post-training quantisation of the shared graph, in ONNX's QuantizeLinear and DequantizeLinear form."""

from detsdk.export.int8.quantise import quantise

__all__ = ["quantise"]
