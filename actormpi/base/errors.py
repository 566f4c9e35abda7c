"""The errors and the warning of the library. Each message names the cause, then the cure."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self


class MPIError(Exception):
    """Base of all errors. `error_class` is MPI's name for it, such as `"ERR_TRUNCATE"`.

    Where an operation could not finish, `rank` is the rank that started it, `call` says what it
    was, and `cause` why it failed. Otherwise `rank` is None, and `cause` is the whole message.
    """

    error_class = "ERR_OTHER"
    rank: int | None = None
    call = ""

    def __init__(self, message: str, error_class: str | None = None) -> None:
        super().__init__(message)
        self.cause = message
        if error_class is not None:
            self.error_class = error_class

    def _at(self, rank: int, call: str) -> Self:
        """Name the operation that failed, in place of any that was named before."""
        self.rank, self.call = rank, call
        self.args = (f"rank {rank} cannot finish {call}: {self.cause}",)
        return self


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


def to_wire(error: BaseException) -> tuple[Any, ...]:
    """Return an error as plain data that fits into a control message."""
    if not isinstance(error, MPIError):
        return MPIError.error_class, repr(error)[:2000], None, "", ()
    dead = error.ranks[:1000] if isinstance(error, RankFailedError) else ()
    return error.error_class, error.cause[:2000], error.rank, error.call[:1000], dead


def from_wire(fields: Sequence[Any]) -> MPIError:
    """Return the error that another rank has passed through `to_wire`."""
    error_class, cause, rank, call, dead = fields
    kinds = {
        kind.error_class: kind for kind in (CollectiveMismatchError, DeadlockError, RevokedError)
    }
    error: MPIError
    if error_class == RankFailedError.error_class:
        error = RankFailedError(cause, dead)
    else:
        error = kinds.get(error_class, MPIError)(cause, error_class)
    return error if rank is None else error._at(rank, call)


def report(message: str) -> None:
    """Tell the user of a problem that no call can raise."""
    try:
        warnings.warn(message, MPIWarning, stacklevel=1)
    except MPIWarning as error:
        # With warnings as errors, raising here would break off a delivery or a finalizer.
        warnings.showwarning(error, MPIWarning, __file__, 0)


def name_ranks(ranks: Iterable[int]) -> str:
    """Return "rank 3" or "ranks 1, 2", cutting a long list short."""
    listed = sorted(ranks)
    shown = ", ".join(map(str, listed[:16]))
    more = f" and {len(listed) - 16} more" if len(listed) > 16 else ""
    return f"rank {shown}" if len(listed) == 1 else f"ranks {shown}{more}"
