"""Checks that every package which pip would choose for detsdk has a wheel, on each platform and Python.

pip takes a package's newest version even if it must then compile it. So this resolves without regard to wheels,
once for all platforms, and looks for the wheels afterwards.
"""

import subprocess
import sys
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging import tags
from packaging.markers import Marker
from packaging.utils import parse_wheel_filename

ROOT = Path(__file__).resolve().parents[1]
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
_NEWEST_GLIBC = 36  # Debian 12's
_SYSTEMS = {"linux": ("Linux", "posix"), "darwin": ("Darwin", "posix"), "win32": ("Windows", "nt")}

Package = dict[str, Any]
"""As in pylock.toml."""


@dataclass(frozen=True)
class Platform:
    name: str
    system: str
    machine: str
    wheel_tags: tuple[str, ...]
    extra: str = "all"
    from_system: tuple[str, ...] = ()
    """What has no wheel and cannot be done without, so that the user brings it."""

    def needs(self, packages: Iterable[Package], python: str) -> Iterator[Package]:
        environment = {
            "sys_platform": self.system,
            "platform_system": _SYSTEMS[self.system][0],
            "os_name": _SYSTEMS[self.system][1],
            "platform_machine": self.machine,
            "python_version": python,
            "python_full_version": f"{python}.0",
        }
        for package in packages:
            applies = "marker" not in package or Marker(package["marker"]).evaluate(environment)
            if applies and package["name"] not in self.from_system:
                yield package

    def has_wheel(self, package: Package, python: str) -> bool:
        version = tuple(map(int, python.split(".")))
        abi = f"cp{python.replace('.', '')}"
        usable = {
            *tags.cpython_tags(version, [abi], self.wheel_tags),
            *tags.compatible_tags(version, abi, self.wheel_tags),
        }
        names = (wheel.get("name") or wheel["url"].rpartition("/")[2] for wheel in package.get("wheels", ()))
        return any(usable & parse_wheel_filename(name)[3] for name in names)


def _linux(machine: str) -> tuple[str, ...]:
    by_glibc = (f"manylinux_2_{minor}_{machine}" for minor in range(_NEWEST_GLIBC, 16, -1))
    return (*by_glibc, f"manylinux2014_{machine}")


ARM = Platform("64-bit ARM Linux", "linux", "aarch64", _linux("aarch64"))
ARM_32 = Platform("32-bit ARM Linux", "linux", "armv7l", _linux("armv7l"), "ncnn", from_system=("numpy",))
WINDOWS = Platform("Windows x64", "win32", "AMD64", ("win_amd64",))
PLATFORMS = (
    ARM,
    ARM_32,
    Platform("Apple silicon", "darwin", "arm64", tuple(tags.mac_platforms((15, 0), "arm64"))),
    WINDOWS,
    Platform("Windows ARM", "win32", "ARM64", ("win_arm64",)),
)


def resolve(extra: str, others: Iterable[str] = ()) -> list[Package]:
    """All that detsdk[extra] and `others` need on any platform, each with a marker that says where."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "-", "--extra", extra]
    options = ["--universal", "--python-version", PYTHONS[0], "--format", "pylock.toml", "--quiet"]
    lock = subprocess.check_output([*command, *options], cwd=ROOT, input="\n".join(others), text=True)
    return tomllib.loads(lock)["packages"]


def main() -> int:
    resolved = {extra: resolve(extra) for extra in {platform.extra for platform in PLATFORMS}}
    failed = False
    for platform in PLATFORMS:
        for python in PYTHONS:
            needed = list(platform.needs(resolved[platform.extra], python))
            lacking = [f"{p['name']} {p['version']}" for p in needed if not platform.has_wheel(p, python)]
            verdict = f"NO WHEEL for {', '.join(lacking)}" if lacking else f"{len(needed)} wheels"
            print(f"detsdk[{platform.extra}] on {platform.name}, Python {python}: {verdict}")
            failed |= bool(lacking)
    return failed


if __name__ == "__main__":
    sys.exit(main())
