import sysconfig
from pathlib import Path

import pytest

from bench.kernels import build_kernels


@pytest.fixture(scope="session")
def kernels(compile_c, tmp_path_factory):
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        pytest.skip("needs Python's C headers")
    return build_kernels(tmp_path_factory.mktemp("native"))
