"""mpi4py's `MPI` module, on actormpi: `from actormpi import MPI`.

Importing it joins the job, unless `mpi4py.rc.initialize` is false. `comm.actormpi` is the
native communicator behind each of its own.
"""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

import ctypes as _ctypes
from typing import Any as _Any

from actormpi.compat import errors as _errors
from actormpi.compat import rc as _rc
from actormpi.compat.attributes import (
    ERRHANDLER_NULL,
    ERRORS_ABORT,
    ERRORS_ARE_FATAL,
    ERRORS_RETURN,
    Errhandler,
)
from actormpi.compat.comm import COMM_NULL, COMM_SELF, COMM_WORLD, Comm, Intercomm, Intracomm
from actormpi.compat.constants import *
from actormpi.compat.datatype import Datatype
from actormpi.compat.environment import (
    SESSION_NULL,
    Aint_add,
    Aint_diff,
    Alloc_mem,
    Attach_buffer,
    Detach_buffer,
    Finalize,
    Flush_buffer,
    Free_mem,
    Get_address,
    Get_hw_resource_info,
    Get_library_version,
    Get_processor_name,
    Get_version,
    Iflush_buffer,
    Init,
    Init_thread,
    Is_finalized,
    Is_initialized,
    Is_thread_main,
    Pcontrol,
    Query_thread,
    Session,
    Wtick,
    Wtime,
    _set_abort_status,
    get_vendor,
)  # fmt: skip
from actormpi.compat.error_classes import *
from actormpi.compat.errors import (
    Add_error_class,
    Add_error_code,
    Add_error_string,
    Exception,
    Get_error_class,
    Get_error_string,
    Remove_error_class,
    Remove_error_code,
    Remove_error_string,
)  # fmt: skip
from actormpi.compat.file import FILE_NULL, File
from actormpi.compat.generalized import Grequest
from actormpi.compat.group import GROUP_EMPTY, GROUP_NULL, Group
from actormpi.compat.info import INFO_ENV, INFO_NULL, Info
from actormpi.compat.memory import buffer
from actormpi.compat.op import (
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
    OP_NULL,
    PROD,
    REPLACE,
    SUM,
    Op,
)  # fmt: skip
from actormpi.compat.pickling import Pickle, pickle
from actormpi.compat.predefined import *
from actormpi.compat.predefined import _typedict, _typedict_c
from actormpi.compat.receives import MESSAGE_NO_PROC, MESSAGE_NULL, Message
from actormpi.compat.request import REQUEST_NULL, Prequest, Request
from actormpi.compat.specs import (
    BOTTOM,
    BUFFER_AUTOMATIC,
    IN_PLACE,
    BottomType,
    BufferAutomaticType,
    InPlaceType,
)  # fmt: skip
from actormpi.compat.status import Status
from actormpi.compat.topology import Cartcomm, Compute_dims, Distgraphcomm, Graphcomm, Topocomm
from actormpi.compat.window import WIN_NULL, Win

memory = buffer

Open_port, Close_port, Publish_name, Unpublish_name, Lookup_name = (
    _errors.unavailable(name, _errors.NO_SPAWN)
    for name in ("Open_port", "Close_port", "Publish_name", "Unpublish_name", "Lookup_name")
)
Register_datarep = _errors.unavailable("Register_datarep", "files hold the bytes as memory does")
_handleof = _errors.unavailable("_handleof", _errors.NO_HANDLES)
_NULL_HANDLE = _ctypes.c_void_p()


def _sizeof(arg: object) -> int:
    """Return the size of the null handle that `_addressof` points to."""
    return _ctypes.sizeof(_NULL_HANDLE)


def _addressof(arg: object) -> int:
    """Libraries ask this of operations and datatypes at import. They find a null handle there."""
    if not isinstance(arg, Op | Datatype):
        _errors.refuse("_addressof", _errors.NO_HANDLES)
    return _ctypes.addressof(_NULL_HANDLE)


def _typealign(datatype: Datatype) -> int | None:
    return int(datatype._live().alignment) if datatype.is_predefined else None


# Programs find this module through an object's class, and tell it by its name.
_kind: _Any
for _kind in (
    *(Comm, Intracomm, Intercomm, Topocomm, Cartcomm, Graphcomm, Distgraphcomm, Win, File),
    *(Datatype, Info, Errhandler, Session, Grequest, Exception),
):
    _kind.__module__ = __name__
del _kind

# `from mpi4py.MPI import *` must not hide the built-in Exception, nor the standard pickle.
globals()["__all__"] = sorted({name for name in dir() if name[0] != "_"} - {"Exception", "pickle"})

if _rc.rc._read("initialize"):
    Init()
