import sys
from pathlib import Path

import numpy
from setuptools import Extension, setup

# A fused multiply-add rounds once where NumPy rounds twice, which could decide a tie the other way.
FLAGS = ["/O2"] if sys.platform == "win32" else ["-O3", "-ffp-contract=off", "-fvisibility=hidden"]

setup(
    packages=[],
    ext_modules=[
        Extension(
            "detsdk_native",
            sources=sorted(path.as_posix() for path in Path("src").glob("*.c")),
            depends=sorted(path.as_posix() for path in Path("src").glob("*.h")),
            include_dirs=[numpy.get_include()],
            libraries=[] if sys.platform == "win32" else ["m"],
            extra_compile_args=FLAGS,
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
