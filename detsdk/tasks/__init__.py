"""Jobs built on Detector: many files, video, faces, tiles, evaluation and benchmarks."""
