"""From an image to a tensor, and from tensors to boxes. NumPy and OpenCV only."""
