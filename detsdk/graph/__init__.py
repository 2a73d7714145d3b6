"""One toolkit for ONNX graphs: building, rewriting, and lowering to plain steps."""
