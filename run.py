"""Sets up .venv in this checkout, then runs the demo or the tests. It needs only Python and pip.

python run.py demo [PHOTO]
python run.py test [PYTEST ARGUMENTS]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extra: str) -> None:
    """Does nothing if this extra was installed from the present pyproject.toml."""
    stamp, wanted = (
        VENV / f"{extra}.stamp",
        hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest(),
    )
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing detsdk[{extra}] into {VENV}", file=sys.stderr)
    venv.create(VENV, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--editable", f".[{extra}]"], cwd=ROOT, check=True)
    # pnnx's package asks for PyTorch, which its program does not use.
    subprocess.run([*pip, "--no-deps", "pnnx"], check=True)
    stamp.write_text(wanted)


def main(arguments: list[str]) -> int | str | None:
    if sys.version_info < (3, 11):  # noqa: UP036
        return "detsdk needs Python 3.11 or later."
    try:
        if arguments[:1] == ["demo"]:
            install("demo")
            return subprocess.call([PYTHON, ROOT / "examples/first_run.py", *arguments[1:]])
        if arguments[:1] == ["test"]:
            install("dev")
            return subprocess.call(
                [PYTHON, "-m", "pytest", "-n", "auto", "--dist", "loadfile", *arguments[1:]], cwd=ROOT
            )
    except subprocess.CalledProcessError:
        return "The installation failed. pip says why above."
    return __doc__


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
