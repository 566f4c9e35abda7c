"""Obey a script that sets `OMP_NUM_THREADS` or one of its kin ahead of `import numpy`.

numpy's BLAS reads these variables only when it is loaded, and the host agent loads it before the
script begins. So until the process joins its job, we pass each assignment on to the library.
"""

import os

from actormpi.runtime.supervision import has_joined
from actormpi.transport.cores import usable_cores

# By library, the variables that it reads. The first that is set wins.
_VARIABLES = {
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"),
    "mkl": ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
    "blis": ("BLIS_NUM_THREADS", "OMP_NUM_THREADS"),
    "openmp": ("OMP_NUM_THREADS",),
}


def follow_environment() -> None:
    """Intercept `os.putenv`, which every assignment to `os.environ` calls."""
    original = os.putenv

    def putenv(name: str | bytes, value: str | bytes, /) -> None:
        original(name, value)
        if os.fsdecode(name).endswith("_NUM_THREADS") and not has_joined():
            _set_thread_counts({**os.environ, os.fsdecode(name): os.fsdecode(value)})

    vars(os)["putenv"] = putenv


def _set_thread_counts(environ: dict[str, str]) -> None:
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().lib_controllers:
        # OpenMP allows a list, with one count for each level of nesting.
        texts = (
            environ.get(name, "").split(",")[0].strip()
            for name in _VARIABLES.get(library.internal_api, ())
        )
        if count := next((int(text) for text in texts if text.isdecimal() and int(text)), 0):
            # At its start a BLAS takes no more threads than cores, and OpenMP as many as asked.
            capped = library.user_api == "blas"
            library.set_num_threads(min(count, len(usable_cores())) if capped else count)
