"""Measures one model on every backend, each in a process of its own."""

from detsdk.tasks.bench.report import Benchmark
from detsdk.tasks.bench.run import benchmark

__all__ = ["Benchmark", "benchmark"]
