import json

from click.testing import CliRunner

from detsdk import benchmark
from detsdk.cli import main


def test_one_model_is_measured_on_each_runtime(tmp_path):
    done = CliRunner().invoke(
        main, ["bench", "face-starter", "--runs", "3", "--size", "320", "--out", tmp_path]
    )
    assert done.exit_code == 0, done.output
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert sorted(row["backend"] for row in rows) == ["mnn", "ncnn", "onnxruntime"]
    for rank, row in enumerate(rows, 1):
        assert (row["rank"], row["canvas"], row["threads"], row["precision"]) == (rank, [320, 192], 1, "fp32")
        assert row["agreement"]["passed"] and row["peak_memory_mb"] > row["file_mb"] > 1
        assert row["backend"] in done.stdout
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")


def test_emulated_and_broken_files_get_a_row_but_no_rank(exported, starter, tmp_path):
    (tmp_path / "cut.mnn").write_bytes(exported(starter, "mnn").read_bytes()[:9000])
    files = [starter, exported(starter, "tnn", size=(128, 128)), tmp_path / "cut.mnn"]
    real, emulated, broken = benchmark(files, runs=1, size=(128, 128)).rows
    assert (real["rank"], emulated["rank"], broken["rank"]) == (1, None, None)
    assert emulated["backend"] == "tnn" and "emulated by onnxruntime" in emulated["runtime"]
    assert broken["backend"] == "mnn" and "truncated" in broken["error"]
