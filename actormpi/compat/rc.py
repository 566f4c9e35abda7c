"""`mpi4py.rc`: options that a program sets before it imports `MPI`."""

import os
from dataclasses import dataclass
from typing import Any

_SWITCH = dict.fromkeys(("1", "true", "yes", "on", "y"), True) | dict.fromkeys(
    ("0", "false", "no", "off", "n"), False
)


@dataclass(init=False)
class Rc:
    """Only `initialize` and `errors` change anything. The others tune an MPI library."""

    initialize: bool = True
    threads: bool = True
    thread_level: str = "multiple"
    finalize: bool | None = None
    fast_reduce: bool = True
    recv_mprobe: bool = True
    irecv_bufsz: int = 32768
    errors: str = "exception"

    def __init__(self, **options: Any) -> None:
        self(**options)

    def __call__(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dataclass_fields__ and not name.startswith("__"):
            raise TypeError(f"mpi4py.rc has no option {name!r}.")
        super().__setattr__(name, value)

    def _read(self, name: str) -> Any:
        """Return an option. Its variable, such as `MPI4PY_RC_INITIALIZE`, comes first."""
        text = os.environ.get(f"MPI4PY_RC_{name.upper()}", "").strip().lower()
        return _SWITCH.get(text, text) if text else getattr(self, name)


rc = Rc()
