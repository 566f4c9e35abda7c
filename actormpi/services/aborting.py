"""End the whole job at once, at the word of one rank."""

import os
import sys
from contextlib import suppress
from typing import NoReturn, SupportsIndex

from actormpi.actor.actor import Actor
from actormpi.base.errors import ArgumentTypeError, MPIError
from actormpi.services.supervision import tell


def abort(actor: Actor, code: int) -> NoReturn:
    """Exit without any cleanup. Ranks of `run_inprocess` end that call, and not the process."""
    if not isinstance(code, SupportsIndex):
        raise ArgumentTypeError(f"the exit code must be an integer, not {code!r}.", "ERR_ARG")
    code = int(code)
    error = MPIError(f"rank {actor.rank} called abort({code})", "ERR_PROC_ABORTED")
    if stop := actor.services.get(abort):
        stop(error)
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
