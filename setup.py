"""Compile each module that has a `.pxd` beside it. Metadata is in pyproject.toml."""

import json
import os
import platform
import runpy
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_namespace_packages, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("actormpi")
# Without this flag, x86 compilers turn a prefetch for writing into one for reading.
PREFETCH = ["-mprfchw"] if platform.machine() == "x86_64" else []
LINETRACE = "ACTORMPI_LINETRACE" in os.environ  # For `make coverage`.
check = runpy.run_path(str(PACKAGE / "base/build_check.py"))
digests = check["digests"](PACKAGE)


def record(built: dict[str, int]) -> None:
    (PACKAGE / check["RECORD"]).write_text(json.dumps(built))


class Build(build_ext):
    """Cythonize only when building, and record what was built."""

    def run(self) -> None:
        every = self.extensions
        if self.inplace:
            # Go by the digests and not by timestamps, which a restored file can fool.
            stale = check["stale"](PACKAGE, digests)
            for name in stale:
                for old in PACKAGE.glob(name.replace(".py", ".*.so")):
                    old.unlink()
            record({name: digests[name] for name in digests.keys() - stale})
            self.extensions = [e for e in every if not Path(self.get_ext_fullpath(e.name)).exists()]
        self.parallel = len(os.sched_getaffinity(0))
        generated = cythonize(
            self.extensions,
            build_dir="build/cython",
            force=True,
            nthreads=self.parallel,
            cache=os.environ.get("CYTHON_CACHE_DIR", False),
            compiler_directives={"language_level": 3, "auto_pickle": False, "linetrace": LINETRACE},
        )
        sources = {result.name: result.sources for result in generated}
        for module in self.extensions:
            module.sources = sources[module.name]
        self.force = True
        super().run()
        self.extensions = every
        if self.inplace:
            record(digests)


def extension(name: str) -> Extension:
    return Extension(
        ".".join((PACKAGE / name).with_suffix("").parts),
        [str(PACKAGE / name)],
        include_dirs=[numpy.get_include()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("CYTHON_TRACE", str(int(LINETRACE))),
        ],
        extra_compile_args=[
            os.environ.get("ACTORMPI_OPTIMIZE", "-O2"),
            "-g0",
            "-fno-plt",
            *PREFETCH,
        ],
    )


if __name__ == "__main__":  # Cython's worker processes may import this file.
    packages = find_namespace_packages(
        include=["actormpi", "actormpi.*"], exclude=["*__pycache__", "*.dist-info"]
    )
    setup(
        packages=[*packages, "actormpi.launcher"],
        cmdclass={"build_ext": Build},
        ext_modules=[extension(name) for name in digests],
    )
