"""`MPI.File`, on a POSIX file that every rank opens.

Each rank reads and writes for itself, inside the call, so a request has always completed.
The shared pointer is a counter in a window on rank 0.
"""

from __future__ import annotations

import errno
import fcntl
import functools
import operator
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar, cast

import numpy as np

from actormpi import api
from actormpi.actor.receive_kinds import null_receive
from actormpi.api.handle import as_request as as_handle
from actormpi.compat import constants as mode
from actormpi.compat import errors, specs
from actormpi.compat.attributes import Handling, handled
from actormpi.compat.comm import Comm
from actormpi.compat.constants import MODE_RDONLY, MODE_RDWR, MODE_WRONLY, SEEK_CUR, SEEK_SET
from actormpi.compat.datatype import Datatype
from actormpi.compat.error_classes import (
    ERR_ACCESS,
    ERR_AMODE,
    ERR_ARG,
    ERR_BAD_FILE,
    ERR_FILE,
    ERR_FILE_EXISTS,
    ERR_IO,
    ERR_NO_SPACE,
    ERR_NO_SUCH_FILE,
    ERR_QUOTA,
    ERR_READ_ONLY,
    ERR_TYPE,
)
from actormpi.compat.errors import failure
from actormpi.compat.file_view import View
from actormpi.compat.group import Group, group_of
from actormpi.compat.info import INFO_NULL, Info
from actormpi.compat.objects import State, predefine, wrap
from actormpi.compat.predefined import BYTE
from actormpi.compat.request import Request, as_request, pending
from actormpi.compat.status import Status

F = TypeVar("F", bound=Callable[..., Any])
Path = str | bytes | os.PathLike[Any]
_ACCESS = {MODE_RDONLY: os.O_RDONLY, MODE_WRONLY: os.O_WRONLY, MODE_RDWR: os.O_RDWR}
_ERROR_CLASSES = {
    errno.ENOENT: ERR_NO_SUCH_FILE,
    errno.EEXIST: ERR_FILE_EXISTS,
    errno.EACCES: ERR_ACCESS,
    errno.EPERM: ERR_ACCESS,
    errno.EROFS: ERR_READ_ONLY,
    errno.ENOSPC: ERR_NO_SPACE,
    errno.EDQUOT: ERR_QUOTA,
} | dict.fromkeys((errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG), ERR_BAD_FILE)


class _FileState(State):
    comm: api.Comm
    pointer: api.Window  # The shared one. Both pointers count visible bytes.
    position = 0
    descriptor: int
    path: Any
    amode: int
    view: View
    info: Info
    atomic = False
    begun: int | None = None  # The bytes that a split collective has moved.


_DEFAULTS = State()  # Holds the error handler of `FILE_NULL`, which new files take.


def _reported(method: F) -> F:
    """As `handled`, and also for the errors of system calls."""

    @functools.wraps(method)
    def reporting(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except OSError as error:
            translated = failure(_ERROR_CLASSES.get(error.errno or 0, ERR_IO), str(error))
            raise (self if isinstance(self, File) else FILE_NULL)._failed(translated) from None

    return handled(cast(F, reporting))


def _together(comm: api.Comm, action: Callable[[], Any], first_only: bool = True) -> None:
    """Act on rank 0, or on each, once all have come. If that fails anywhere, all raise."""
    failed = None
    comm.barrier().wait()
    try:
        if not (first_only and comm.rank):
            action()
    except OSError as error:
        failed = error
    for failed_somewhere in filter(None, comm.allgather(failed).wait()):
        raise failed_somewhere


def _data_calls(place: str, writing: bool, collective: bool) -> tuple[Any, ...]:
    """Return the methods for one kind of access: blocking, nonblocking, and split in two."""

    def blocking_at(self: File, offset: int, buf: Any, status: Status | None = None) -> None:
        _report(self._access(place, writing, collective, offset, buf), status)

    def nonblocking_at(self: File, offset: int, buf: Any) -> Request:
        nbytes = self._access(place, writing, False, offset, buf)
        done = pending(as_handle(None, null_receive(None, None), "Wait"), None)
        done.query = functools.partial(_report, nbytes)
        return as_request(done)

    def begin_at(self: File, offset: int, buf: Any) -> None:
        self._live().begun = self._access(place, writing, collective, offset, buf)

    def end(self: File, buf: Any, status: Status | None = None) -> None:
        nbytes, self._state.begun = self._live().begun, None
        if nbytes is None:
            raise failure(ERR_IO, "no split collective has begun on this file.")
        _report(nbytes, status)

    def blocking(self: File, buf: Any, status: Status | None = None) -> None:
        blocking_at(self, 0, buf, status)

    def nonblocking(self: File, buf: Any) -> Request:
        return nonblocking_at(self, 0, buf)

    def begin(self: File, buf: Any) -> None:
        begin_at(self, 0, buf)

    if place == "at":
        return blocking_at, nonblocking_at, begin_at, end
    return blocking, nonblocking, begin, end


def _report(nbytes: int, status: Status | None) -> None:
    if status is not None:
        status.count, status.error, status.cancelled = nbytes, 0, False


class File(Handling):
    """A file that the ranks of a communicator have opened together."""

    _kind, _error_class = "FILE", ERR_FILE

    def __new__(cls, file: File | None = None) -> Self:
        return super().__new__(cls, file)  # type: ignore[call-arg]

    @classmethod
    @_reported
    def Open(
        cls, comm: Comm, filename: Path, amode: int = MODE_RDONLY, info: Info = INFO_NULL
    ) -> Self:
        access = _ACCESS.get(amode & sum(_ACCESS))
        creating = os.O_CREAT * bool(amode & mode.MODE_CREATE)
        if access is None or (
            access == os.O_RDONLY and amode & (mode.MODE_CREATE | mode.MODE_EXCL)
        ):
            cause = "amode must have one access mode, and MODE_RDONLY cannot create a file."
            raise FILE_NULL._failed(failure(ERR_AMODE, cause))
        state = _FileState()
        state.path, state.amode, state.descriptor = os.path.abspath(filename), amode, -1
        state.info, state.errhandler = Info.Create(info), _DEFAULTS.errhandler

        def open_own() -> None:
            state.descriptor = os.open(state.path, access | creating, 0o666)

        try:
            if creating and amode & mode.MODE_EXCL:
                flags = access | creating | os.O_EXCL
                _together(comm.actormpi, lambda: os.close(os.open(state.path, flags, 0o666)))
            _together(comm.actormpi, open_own, first_only=False)
            state.comm = comm.actormpi.dup().wait()
            state.pointer = state.comm.win_allocate(1, np.int64).wait()
        except BaseException:
            with suppress(OSError):
                os.close(state.descriptor)
            raise
        state.view = View(0, BYTE._state, BYTE._state)
        made = wrap(cls, state)
        if amode & mode.MODE_APPEND:
            state.position = os.fstat(state.descriptor).st_size
            made._set_shared(lambda: state.position)
        return made

    @_reported
    def Close(self) -> None:
        state = self._live()
        self._state = None
        if state.comm._state.closed:  # A finalizer may come after the exit.
            os.close(state.descriptor)
            return
        try:
            _together(state.comm, lambda: os.close(state.descriptor), first_only=False)
            if state.amode & mode.MODE_DELETE_ON_CLOSE:
                _together(state.comm, lambda: os.unlink(state.path))
        finally:
            state.pointer.free().wait()
            state.comm.free().wait()

    _release = Close

    @classmethod
    @_reported
    def Delete(cls, filename: Path, info: Info = INFO_NULL) -> None:
        os.unlink(filename)

    @_reported
    def Get_size(self) -> int:
        return os.fstat(self._live().descriptor).st_size

    @_reported
    def Set_size(self, size: int) -> None:
        state = self._allowed(True)
        _together(state.comm, lambda: os.ftruncate(state.descriptor, size))

    @_reported
    def Preallocate(self, size: int) -> None:
        state = self._allowed(True)
        _together(state.comm, lambda: os.posix_fallocate(state.descriptor, 0, size) if size else 0)

    @_reported
    def Sync(self) -> None:
        _together(self._live().comm, lambda: os.fsync(self._state.descriptor), first_only=False)

    def Get_amode(self) -> int:
        return int(self._live().amode)

    def Get_group(self) -> Group:
        return group_of(Group, self._live().comm.group, self._state.comm.session)

    def Get_info(self) -> Info:
        return Info.Create(self._live().info)

    def Set_info(self, info: Info) -> None:
        self._live().info.update(info)

    def Get_atomicity(self) -> bool:
        return bool(self._live().atomic)

    @handled
    def Set_atomicity(self, flag: bool) -> None:
        self._live().atomic = bool(flag)
        self._state.comm.barrier().wait()

    size, amode, group = property(Get_size), property(Get_amode), property(Get_group)
    info, atomicity = property(Get_info, Set_info), property(Get_atomicity, Set_atomicity)
    group_size = property(lambda self: self._live().comm.size)
    group_rank = property(lambda self: self._live().comm.rank)

    # Views and pointers. Their offsets count etypes.

    @handled
    def Set_view(
        self,
        disp: int = 0,
        etype: Datatype = BYTE,
        filetype: Datatype | None = None,
        datarep: str = "native",
        info: Info = INFO_NULL,
    ) -> None:
        state = self._live()
        if datarep.lower() not in ("native", "internal"):
            errors.refuse(f"the representation {datarep!r}", "files hold the bytes as memory does")
        if disp == mode.DISPLACEMENT_CURRENT:
            state.comm.barrier().wait()
            disp = self.Get_byte_offset(self.Get_position_shared())
        tile = specs.type_of(etype if filetype is None else filetype)
        state.view, state.position = View(operator.index(disp), specs.type_of(etype), tile), 0
        self._set_shared(lambda: 0)

    def Get_view(self) -> tuple[int, Datatype, Datatype, str]:
        view = self._live().view
        return view.disp, wrap(Datatype, view.etype), wrap(Datatype, view.filetype), "native"

    def Get_type_extent(self, datatype: Datatype) -> int:
        return specs.type_of(datatype).extent

    def Get_byte_offset(self, offset: int) -> int:
        return int(self._live().view.offset_of(self._position_of(offset, SEEK_SET, 0)))

    def Seek(self, offset: int, whence: int = SEEK_SET) -> None:
        self._state.position = self._position_of(offset, whence, self._live().position)

    def Get_position(self) -> int:
        return int(self._live().position // self._state.view.etype.size)

    @handled
    def Seek_shared(self, offset: int, whence: int = SEEK_SET) -> None:
        self._set_shared(lambda: self._position_of(offset, whence, self._advance_shared(0)))

    @handled
    def Get_position_shared(self) -> int:
        return int(self._advance_shared(0) // self._state.view.etype.size)

    # Reading and writing.

    Read_at, Iread_at = _data_calls("at", False, False)[:2]
    Write_at, Iwrite_at = _data_calls("at", True, False)[:2]
    Read, Iread = _data_calls("own", False, False)[:2]
    Write, Iwrite = _data_calls("own", True, False)[:2]
    Read_shared, Iread_shared = _data_calls("shared", False, False)[:2]
    Write_shared, Iwrite_shared = _data_calls("shared", True, False)[:2]
    Read_at_all, Iread_at_all, Read_at_all_begin, Read_at_all_end = _data_calls("at", False, True)
    Write_at_all, Iwrite_at_all, Write_at_all_begin, Write_at_all_end = _data_calls(
        "at", True, True
    )
    Read_all, Iread_all, Read_all_begin, Read_all_end = _data_calls("own", False, True)
    Write_all, Iwrite_all, Write_all_begin, Write_all_end = _data_calls("own", True, True)
    Read_ordered, _, Read_ordered_begin, Read_ordered_end = _data_calls("ordered", False, True)
    Write_ordered, _, Write_ordered_begin, Write_ordered_end = _data_calls("ordered", True, True)

    @_reported
    def _access(self, place: str, writing: bool, collective: bool, offset: int, buf: Any) -> int:
        """Read or write at an offset or a pointer, and return the number of bytes."""
        state, span = self._allowed(writing), specs.parse(buf, not writing)
        if span.nbytes % state.view.etype.size:
            raise failure(ERR_TYPE, f"{span.nbytes} bytes are no whole number of etypes.")
        if place == "at":
            position = self._position_of(offset, SEEK_SET, 0)
        elif place == "own":
            position = state.position
        elif place == "shared":
            position = self._advance_shared(span.nbytes)
        else:
            sizes = state.comm.allgather(span.nbytes).wait()
            first = None if state.comm.rank else self._advance_shared(sum(sizes))
            position = state.comm.bcast(first).wait() + sum(sizes[: state.comm.rank])
        staged = not writing and not span.typemap.dense
        data = np.empty(span.nbytes, np.uint8) if staged else span.packed()
        try:
            if state.atomic:
                fcntl.flock(state.descriptor, fcntl.LOCK_EX if writing else fcntl.LOCK_SH)
            nbytes = state.view.transfer(state.descriptor, position, data, writing)
        finally:
            if state.atomic:
                fcntl.flock(state.descriptor, fcntl.LOCK_UN)
            if collective and writing:  # Programs rely on it, though MPI does not promise it.
                state.comm.barrier().wait()
        if staged:
            span.unpack(data[:nbytes])
        if place == "own":
            state.position += nbytes
        return nbytes

    def _allowed(self, writing: bool) -> _FileState:
        state: _FileState = self._live()
        if state.amode & (MODE_RDONLY if writing else MODE_WRONLY):
            code, only = (ERR_READ_ONLY, "read") if writing else (ERR_ACCESS, "write")
            raise self._failed(failure(code, f"the file was opened only to {only}."))
        return state

    def _position_of(self, offset: int, whence: int, current: int) -> int:
        view: View = self._live().view
        unit = view.etype.size
        if whence not in (SEEK_SET, SEEK_CUR, mode.SEEK_END):
            raise failure(ERR_ARG, "whence must be MPI.SEEK_SET, SEEK_CUR or SEEK_END.")
        if whence == mode.SEEK_END:
            current = -(-view.visible(File.Get_size(self)) // unit) * unit
        position = operator.index(offset) * unit + (0 if whence == SEEK_SET else current)
        if position < 0:
            raise failure(ERR_ARG, f"the offset {offset} lies before the view's start.")
        return position

    def _advance_shared(self, nbytes: int, op: api.Op = api.SUM) -> int:
        pointer = self._live().pointer
        with pointer.lock(0, False):
            return int(pointer.fetch_and_op(nbytes, 0, 0, op).wait())

    def _set_shared(self, position: Callable[[], int]) -> None:
        comm = self._live().comm
        comm.barrier().wait()
        wanted = position()  # On every rank, so that all refuse a bad one.
        _together(comm, lambda: self._advance_shared(wanted, api.REPLACE))

    def _handler_state(self) -> Any:
        return self._state or _DEFAULTS

    def _failed(self, error: Any) -> Any:
        if self._state is None and _DEFAULTS.errhandler is not None:
            _DEFAULTS.errhandler(self, error)
        return super()._failed(error)


FILE_NULL = predefine(File, "FILE_NULL", None)
