import os
import subprocess
import sys
from pathlib import Path

from tests.nnie.board import build_sdk
from tests.platforms import exports
from tests.platforms.arrays_only import ABSENT


def test_ncnn_and_wk_files_run_without_what_32_bit_arm_lacks(compile_c, tmp_path):
    exports.make(tmp_path, ["ncnn-fp32", "nnie-int8"])
    (blocker := tmp_path / "blocker").mkdir()
    (blocker / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))")
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "tests.platforms.arrays_only", tmp_path, build_sdk(compile_c, tmp_path)]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [blocker, root]))}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Agrees" in done.stdout
