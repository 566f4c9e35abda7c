"""The errors and the warning of the library. Each message names the cause, then the cure."""

import warnings
from collections.abc import Iterable


class MPIError(Exception):
    """Base of all errors. `error_class` is MPI's name for it, such as `"ERR_TRUNCATE"`."""

    error_class = "ERR_OTHER"

    def __init__(self, message: str, error_class: str | None = None) -> None:
        super().__init__(message)
        if error_class is not None:
            self.error_class = error_class


class ArgumentError(MPIError, ValueError):
    """An argument has a value that the call cannot take."""

    error_class = "ERR_ARG"


class ArgumentTypeError(MPIError, TypeError):
    """An argument has a type or dtype that the call cannot take."""

    error_class = "ERR_TYPE"


class TruncationError(MPIError, ValueError):
    """A message does not fit into `out`. The message is consumed."""

    error_class = "ERR_TRUNCATE"


class CollectiveMismatchError(MPIError):
    """Ranks disagree on a collective's kind, root, op, structure, shape or dtype."""

    error_class = "ERR_NOT_SAME"


class DeadlockError(MPIError):
    """Every rank that could end this wait has closed."""

    error_class = "ERR_PENDING"


class RankFailedError(MPIError):
    """A rank that this call needs has died. `ranks` lists the dead, as the call numbers them."""

    error_class = "ERR_PROC_FAILED"

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = tuple(ranks)


class RevokedError(MPIError):
    """The communicator has been revoked."""

    error_class = "ERR_REVOKED"


class ProtocolError(MPIError):
    """A peer sent something malformed. That peer counts as failed."""

    error_class = "ERR_INTERN"


class MPIWarning(RuntimeWarning):
    """Something is probably wrong, and no call can raise it."""


def report(message: str) -> None:
    """Tell the user of a problem that no call can raise."""
    try:
        warnings.warn(message, MPIWarning, stacklevel=1)
    except MPIWarning as error:
        # With warnings as errors, raising here would tear the progress loop or a finalizer.
        warnings.showwarning(error, MPIWarning, __file__, 0)


def name_ranks(ranks: Iterable[int]) -> str:
    """Return "rank 3" or "ranks 1, 2", cutting a long list short."""
    listed = sorted(ranks)
    shown = ", ".join(map(str, listed[:16]))
    more = f" and {len(listed) - 16} more" if len(listed) > 16 else ""
    return f"rank {shown}" if len(listed) == 1 else f"ranks {shown}{more}"
