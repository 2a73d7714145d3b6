"""Advice names every missing package at once, and never one whose install would replace a GPU runtime."""

import importlib.metadata
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from detsdk import Detector, export_model
from detsdk.backends.ort import onnxruntime
from detsdk.errors import DeviceError, MissingDependencyError
from detsdk.extras import EXTRAS, onnxruntime_advice, require

ROOT = Path(__file__).parents[1]


def declared(extras, name):
    for requirement in extras[name]:
        if (parsed := Requirement(requirement)).name == "detsdk":
            yield from (item for extra in parsed.extras for item in declared(extras, extra))
        else:
            yield requirement.partition(";")[0]


@pytest.fixture
def remove(monkeypatch):
    def remove(*modules):
        for module in modules:
            monkeypatch.setitem(sys.modules, module, None)

    return remove


@pytest.fixture
def install_record(tmp_path, monkeypatch):
    """Leaves what pip leaves to say that a package is installed."""
    monkeypatch.syspath_prepend(tmp_path)

    def install(name):
        (folder := tmp_path / f"{name.replace('-', '_')}-1.30.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.30\n")
        importlib.metadata.MetadataPathFinder().invalidate_caches()

    return install


def test_the_table_is_that_of_pyproject():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    wanted = {name: set(declared(extras, name)) for name in extras.keys() - {"all", "demo", "dev"}}
    assert {name: set(modules.values()) for name, modules in EXTRAS.items()} == wanted


def test_an_ncnn_export_names_all_that_it_lacks_at_once(remove, starter, tmp_path, monkeypatch):
    remove("onnx_ir", "onnxscript", "ncnn")
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(MissingDependencyError) as caught:
        export_model(starter, "ncnn", tmp_path)
    pip, pnnx = str(caught.value).partition("Run: ")[2].split(" && ")
    assert [Requirement(word.strip('"')).name for word in pip.split()[2:]] == [
        "onnx-ir",
        "onnxscript",
        "ncnn",
    ]
    assert pnnx == "pip install --no-deps pnnx"


def test_another_environments_launcher_is_not_pnnx(remove, starter, tmp_path, monkeypatch):
    remove("pnnx")
    (tmp_path / "pnnx").write_text(
        "#!/elsewhere/python\nimport sys\nfrom pnnx import pnnx\nsys.exit(pnnx())\n"
    )
    (tmp_path / "pnnx").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingDependencyError, match="Run: pip install --no-deps pnnx"):
        export_model(starter, "ncnn", tmp_path / "out")


def test_one_missing_module_names_the_rest_of_its_extra_and_nothing_that_is_there(remove):
    remove("faster_coco_eval", "matplotlib")
    with pytest.raises(
        MissingDependencyError, match=r'Run: pip install "faster-coco-eval\S+" "matplotlib\S+"$'
    ):
        require("faster_coco_eval", "eval")


def test_a_folder_named_like_a_package_is_not_that_package(tmp_path, monkeypatch):
    (tmp_path / "ncnn").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "ncnn", raising=False)
    with pytest.raises(MissingDependencyError, match='pip install "ncnn'):
        require("ncnn", "ncnn")


def test_a_damaged_package_is_reinstalled_alone(tmp_path, monkeypatch):
    (tmp_path / "ncnn.py").write_text("raise ImportError('invalid ELF header')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "ncnn", raising=False)
    with pytest.raises(
        MissingDependencyError, match=r'invalid ELF header.*--force-reinstall --no-deps "ncnn'
    ):
        require("ncnn", "ncnn")


def test_the_cpu_build_is_removed_before_a_gpu_build_is_installed():
    assert onnxruntime_advice("onnxruntime-directml") == (
        'Run: pip uninstall -y onnxruntime && pip install "onnxruntime-directml"'
    )


def test_a_mixed_install_is_named_with_its_mend(install_record, starter, monkeypatch):
    install_record("onnxruntime-gpu")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(DeviceError, match="installed over each other") as caught:
        Detector.from_file(starter, device="cuda")
    assert str(caught.value).endswith(
        'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'
    )


def test_what_is_left_after_removing_one_of_two_builds_is_named_with_its_mend(install_record, tmp_path):
    install_record("onnxruntime-gpu")
    (tmp_path / "onnxruntime.py").touch()
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import detsdk; detsdk.Detector.load('face-starter')"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert "MissingDependencyError" in last and last.endswith('pip install "onnxruntime-gpu[cuda,cudnn]"')
