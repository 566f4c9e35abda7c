"""End the whole job at once, at the word of one rank."""

import os
import sys
from contextlib import suppress
from typing import NoReturn, SupportsIndex

from actormpi.base.errors import ArgumentTypeError, MPIError
from actormpi.runtime.rank import Rank
from actormpi.runtime.supervision import tell


def abort(rank: Rank, code: int) -> NoReturn:
    """Exit without any cleanup. Ranks of `run_inprocess` end that call, and not the process."""
    if not isinstance(code, SupportsIndex):
        raise ArgumentTypeError(f"the exit code must be an integer, not {code!r}.", "ERR_ARG")
    actor, code = rank.actor, int(code)
    error = MPIError(f"rank {actor.rank} called abort({code})", "ERR_PROC_ABORTED")
    if rank.on_abort is not None:
        rank.on_abort(error)
        raise error
    try:
        if actor.node.tracer is not None:
            actor.node.tracer.flush()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        if not tell("aborted", actor.rank, code):
            print(f"actormpi: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(code % 256 or int(code != 0))
