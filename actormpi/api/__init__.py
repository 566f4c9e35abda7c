"""The public classes and functions: argument checks and docstrings."""

from actormpi.api.comm import CartComm, Comm, GraphComm
from actormpi.api.executor import Executor
from actormpi.api.group import Group
from actormpi.api.message import Message
from actormpi.api.persistent import Persistent
from actormpi.api.request import Call, Request
from actormpi.api.running import run, run_inprocess
from actormpi.api.session import Session, attach_buffer, detach_buffer, flush_buffer, iflush_buffer
from actormpi.api.topology import dims_create
from actormpi.api.waiting import waitall, waitany, waitsome
from actormpi.api.window import Window
from actormpi.base.arena import alloc
from actormpi.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    CollectiveMismatchError,
    DeadlockError,
    MPIError,
    MPIWarning,
    RankFailedError,
    RevokedError,
    TruncationError,
)
from actormpi.base.ops import (
    BAND,
    BOR,
    BXOR,
    LAND,
    LOR,
    LXOR,
    MAX,
    MAXLOC,
    MIN,
    MINLOC,
    NO_OP,
    PROD,
    REPLACE,
    SUM,
    Op,
    reduce_local,
)
from actormpi.base.status import ANY_SOURCE, ANY_TAG, PROC_NULL, TAG_UB, Status
from actormpi.services.buffers.pool import BSEND_OVERHEAD
from actormpi.services.buffers.slots import BUFFER_AUTOMATIC

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "BAND",
    "BOR",
    "BSEND_OVERHEAD",
    "BUFFER_AUTOMATIC",
    "BXOR",
    "LAND",
    "LOR",
    "LXOR",
    "MAX",
    "MAXLOC",
    "MIN",
    "MINLOC",
    "NO_OP",
    "PROC_NULL",
    "PROD",
    "REPLACE",
    "SUM",
    "TAG_UB",
    "ArgumentError",
    "ArgumentTypeError",
    "Call",
    "CartComm",
    "CollectiveMismatchError",
    "Comm",
    "DeadlockError",
    "Executor",
    "GraphComm",
    "Group",
    "MPIError",
    "MPIWarning",
    "Message",
    "Op",
    "Persistent",
    "RankFailedError",
    "Request",
    "RevokedError",
    "Session",
    "Status",
    "TruncationError",
    "Window",
    "alloc",
    "attach_buffer",
    "detach_buffer",
    "dims_create",
    "flush_buffer",
    "iflush_buffer",
    "reduce_local",
    "run",
    "run_inprocess",
    "waitall",
    "waitany",
    "waitsome",
]
