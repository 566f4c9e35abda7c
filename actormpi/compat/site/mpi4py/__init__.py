"""The package that `import mpi4py` finds under `actormpi run --mpi4py`."""

import sys
from typing import Any

from actormpi.compat.errors import NO_HANDLES, unavailable
from actormpi.compat.rc import Rc as Rc
from actormpi.compat.rc import rc as rc

__version__ = "4.1.2"  # The release whose interface this has.
__all__ = ["MPI"]

sys.modules[f"{__name__}.rc"] = rc  # type: ignore[assignment]
get_include = unavailable("get_include", NO_HANDLES)
profile = unavailable("profile", "there is no MPI library to profile. Use `actormpi run --trace`")


def get_config() -> dict[str, Any]:
    """Return the MPI compilers and libraries that this was built with: none."""
    return {}
