"""Starting and ending, sessions, and what MPI tells of its surroundings."""

from __future__ import annotations

import atexit
import os
import re
import sys
import threading
import time
from typing import Any, Self

import numpy as np

from actormpi import api
from actormpi.base.errors import MPIError, report
from actormpi.base.version import VERSION as RELEASE
from actormpi.compat import activation
from actormpi.compat.attributes import ERRORS_ARE_FATAL, Errhandler, Handling, handled
from actormpi.compat.buffering import Buffering
from actormpi.compat.comm import COMM_SELF, COMM_WORLD
from actormpi.compat.constants import SUBVERSION, THREAD_MULTIPLE, VERSION
from actormpi.compat.error_classes import ERR_ARG, ERR_OTHER, ERR_SESSION
from actormpi.compat.errors import failure, translate
from actormpi.compat.group import Group, group_of
from actormpi.compat.info import INFO_ENV, INFO_NULL, Info
from actormpi.compat.memory import buffer
from actormpi.compat.objects import State, predefine, wrap
from actormpi.compat.rc import rc
from actormpi.compat.request import is_stranded
from actormpi.compat.specs import Marker

_open: list[api.Session] = []  # Those that the exit must close, in the order opened.
_main_thread: int | None = None  # The one that called `Init`.
_engines: list[Any] = []  # That of this process, once it has joined.
_finalized = False
_abort_status = 0


def _open_session() -> api.Session:
    try:
        session = api.Session().__enter__()
    except MPIError as error:
        raise translate(error) from None
    engine = session._actor.engine
    if not _engines:
        _engines.append(engine)
        atexit.unregister(engine.close)
        atexit.register(id, _AfterExitHandlers())
    _open.append(session)
    return session


def _close_session(session: api.Session, error: BaseException | None = None) -> None:
    _open.remove(session)
    with session._state.lock:
        for receive in list(filter(is_stranded, session._state.unretrieved)):
            del session._state.unretrieved[receive]
    try:
        session.__exit__(None, error, None)
    except MPIError as unretrieved:
        # MPI lets a program end with requests that it has never completed.
        report(str(unretrieved))


class _AfterExitHandlers:
    """Finalizes when `atexit` drops its arguments, which is after it has run every handler.

    Handlers run last to first, and one that is older than the import of `MPI` may still call it.
    """

    def __del__(self) -> None:
        if not _engines[0].lock.is_inherited():
            try:
                _close_all()
            finally:
                _engines[0].close()


def _close_all() -> None:
    """Finalize. After an uncaught exception, only tell the other ranks that this one failed."""
    global _finalized
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    if _abort_status and error is None and _open:
        _open[0].world.abort(_abort_status)
    if error is None and Is_initialized() and not _finalized:
        Finalize()
    _finalized = True
    while _open:
        _close_session(_open[-1], error)


def Init_thread(required: int = THREAD_MULTIPLE) -> int:
    global _main_thread
    if _main_thread is not None:
        raise failure(ERR_OTHER, "MPI has been initialized already.")
    session = _open_session()
    _main_thread = threading.get_ident()
    COMM_WORLD._state.native = world = session.world
    COMM_SELF._state.native = session.comm("mpi://SELF").wait()
    INFO_ENV.update(maxprocs=str(world.size), thread_level="MPI_THREAD_MULTIPLE")
    if os.environ.get(activation.FLAG) == "1" and world.size > 1:
        activation.announce(str(world.rank), str(world.size))
    if rc._read("errors") in ("fatal", "abort"):
        COMM_WORLD.Set_errhandler(ERRORS_ARE_FATAL)
        COMM_SELF.Set_errhandler(ERRORS_ARE_FATAL)
    return THREAD_MULTIPLE


def Init() -> None:
    Init_thread()


def Finalize() -> None:
    global _finalized
    if _finalized or not Is_initialized():
        raise failure(ERR_OTHER, "MPI is not initialized, or has been finalized already.")
    COMM_SELF._delete_attributes()  # By these, libraries ask to be called at the end.
    _finalized = True
    _close_session(COMM_WORLD.actormpi.session)


def Is_initialized() -> bool:
    return _main_thread is not None


def Is_finalized() -> bool:
    return _finalized


def Query_thread() -> int:
    return THREAD_MULTIPLE


def Is_thread_main() -> bool:
    return threading.get_ident() == _main_thread


def _set_abort_status(status: int) -> None:
    """Have the exit abort the job with this status, unless it is 0."""
    global _abort_status
    _abort_status = status


class _SessionState(State):
    native: api.Session


class Session(Handling, Buffering):
    """A use of MPI that needs no `Init`. All ranks must open theirs in the same order."""

    _kind, _error_class = "SESSION", ERR_SESSION

    @classmethod
    def Init(cls, info: Info = INFO_NULL, errhandler: Errhandler | None = None) -> Self:
        state = _SessionState()
        state.native, state.errhandler = _open_session(), errhandler._state if errhandler else None
        return wrap(cls, state)

    def Finalize(self) -> None:
        if (native := self._live().native) in _open:
            _close_session(native)
        self._state = None

    _release = Finalize

    def Get_num_psets(self, info: Info = INFO_NULL) -> int:
        return len(self._live().native.psets)

    def Get_nth_pset(self, n: int, info: Info = INFO_NULL) -> str:
        if not 0 <= n < self.Get_num_psets():
            raise failure(ERR_ARG, f"there is no process set number {n}.")
        return api.Session.psets[n]

    def Get_info(self) -> Info:
        self._live()
        return Info.Create({"thread_level": "MPI_THREAD_MULTIPLE"})

    def Get_pset_info(self, pset_name: str) -> Info:
        return Info.Create({"mpi_size": str(self.Create_group(pset_name).size)})

    @handled
    def Create_group(self, pset_name: str) -> Group:
        native = self._live().native
        everyone = native.world.group
        groups = {"mpi://world": everyone, "mpi://self": everyone.incl([native.world.rank])}
        if (name := pset_name.strip().lower()) not in groups:
            raise failure(ERR_ARG, f"there is no process set {pset_name!r}, only {native.psets}.")
        return group_of(Group, groups[name], native)

    def _buffer_owner(self) -> Any:
        return self._live().native


SESSION_NULL = predefine(Session, "SESSION_NULL", None)

_process = Buffering()
Attach_buffer, Detach_buffer = _process.Attach_buffer, _process.Detach_buffer
Flush_buffer, Iflush_buffer = _process.Flush_buffer, _process.Iflush_buffer

Wtime = time.perf_counter


def Wtick() -> float:
    return time.get_clock_info("perf_counter").resolution


def Get_version() -> tuple[int, int]:
    return VERSION, SUBVERSION


def Get_library_version() -> str:
    return f"actormpi {RELEASE}"


def get_vendor() -> tuple[str, tuple[int, ...]]:
    return "actormpi", tuple(map(int, re.findall(r"\d+", RELEASE)[:3]))


def Get_processor_name() -> str:
    return os.uname().nodename


def Get_hw_resource_info() -> Info:
    return Info.Create()


def Pcontrol(level: int) -> None:
    """Do nothing, as MPI does when no profiler listens."""


def Alloc_mem(size: int, info: Info = INFO_NULL) -> buffer:
    """Return memory that the other ranks of this host can map, which speeds up its transfers."""
    try:
        return buffer(api.alloc(size, np.uint8))
    except MPIError as error:
        raise translate(error) from None


def Free_mem(mem: Any) -> None:
    """Let go of memory from `Alloc_mem`. It lasts while other views of it do."""
    if isinstance(mem, buffer):
        mem.release()


def Get_address(location: Any) -> int:
    if location is None or isinstance(location, Marker):
        return int(location or 0)
    if isinstance(location, np.ndarray):
        return int(location.ctypes.data)
    return buffer(location).address


def Aint_add(base: int, disp: int) -> int:
    return int(base) + disp


def Aint_diff(addr1: int, addr2: int) -> int:
    return int(addr1) - int(addr2)
