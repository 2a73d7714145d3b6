"""Other people's file formats, read into ONNX and written from it."""
