"""Compile each module that has a `.pxd` beside it. All else is in pyproject.toml."""

import json
import os
import platform
import runpy
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("actormpi")
GENERATED = Path("build/cython")
# Without this flag, x86 compilers turn a prefetch for writing into one for reading.
PREFETCH = ["-mprfchw"] if platform.machine() == "x86_64" else []
stamp = runpy.run_path(str(PACKAGE / "base/stamp.py"))
digests = stamp["digests"](PACKAGE)


class Build(build_ext):
    """Cythonize only when building, and record what was built."""

    def run(self) -> None:
        # Cython goes by timestamps, which a restored file can fool.
        for name in stamp["stale"](PACKAGE, digests):
            (GENERATED / PACKAGE / name).with_suffix(".c").unlink(missing_ok=True)
        self.parallel = len(os.sched_getaffinity(0))
        generated = cythonize(
            self.extensions,
            build_dir=str(GENERATED),
            cache=os.environ.get("CYTHON_CACHE_DIR", False),
            compiler_directives={"language_level": 3, "auto_pickle": False, "cdivision": False},
        )
        for extension, result in zip(self.extensions, generated, strict=True):
            extension.sources = result.sources
        super().run()
        target = PACKAGE if self.inplace else Path(self.build_lib) / PACKAGE
        (target / stamp["STAMP"]).write_text(json.dumps(digests))


setup(
    cmdclass={"build_ext": Build},
    ext_modules=[
        Extension(
            ".".join((PACKAGE / name).with_suffix("").parts),
            [str(PACKAGE / name)],
            include_dirs=[numpy.get_include()],
            define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
            extra_compile_args=["-O2", "-g0", "-fno-plt", *PREFETCH],
        )
        for name in digests
    ],
)
