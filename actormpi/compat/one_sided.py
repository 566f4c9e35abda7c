"""The part of `MPI.Win` that moves data and opens epochs, on a native window of bytes."""

from __future__ import annotations

from typing import Any
from typing import SupportsIndex as Index

import cython
import numpy as np
from cython.cimports.actormpi.api.handle import as_request as as_handle
from cython.cimports.actormpi.base.arrays import array_address, array_at, empty_vector
from cython.cimports.actormpi.base.native import copy
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.compat.op import reduction_of
from cython.cimports.actormpi.compat.request import as_request, pending
from cython.cimports.actormpi.compat.specs import BYTES, parse, type_of
from cython.cimports.actormpi.services.windows.actions import ACCUMULATE, FETCH, GET, PUT, SWAP

from actormpi.api.handle import Handle, keep
from actormpi.api.one_sided import OneSided as NativeWindow
from actormpi.api.waiting import waitall
from actormpi.api.window import Block
from actormpi.base.errors import MPIError
from actormpi.base.operation import Operation
from actormpi.compat import errors
from actormpi.compat.constants import LOCK_EXCLUSIVE, LOCK_SHARED, PROC_NULL
from actormpi.compat.error_classes import ERR_LOCKTYPE, ERR_OP, ERR_RMA_SYNC, ERR_TYPE, ERR_WIN
from actormpi.compat.memory import Exporting
from actormpi.compat.objects import State
from actormpi.compat.op import NO_OP, SUM
from actormpi.compat.request import Request
from actormpi.compat.specs import Span

_PROC_NULL = cython.declare(object, PROC_NULL)
_LOCK_EXCLUSIVE = cython.declare(object, LOCK_EXCLUSIVE)
DYNAMIC_BASE = 4096  # A dynamic window is the address space from here on.


class WinState(State):
    native: NativeWindow
    units: list[Any]  # Each rank's `disp_unit`.
    parts: Any  # Each rank's memory, if all lie end to end in `storage`.
    memory: Any  # None in a dynamic window.
    flavor: int
    group: Any
    storage: Any
    epochs: dict[Any, Any]  # The open native blocks: by the locked rank, or by name.


class OneSided(Exporting):
    _kind = "WIN"
    _error_class = ERR_WIN

    def Put(self, origin: Any, target_rank: Index, target: Any = None) -> None:
        self._start("Put", PUT, None, parse(origin, False), None, target_rank, target)

    def Rput(self, origin: Any, target_rank: Index, target: Any = None) -> Request:
        started = self._start("Rput", PUT, None, parse(origin, False), None, target_rank, target)
        return self._request("Rput", started)

    def Get(self, origin: Any, target_rank: Index, target: Any = None) -> None:
        self._start("Get", GET, None, None, parse(origin, True), target_rank, target)

    def Rget(self, origin: Any, target_rank: Index, target: Any = None) -> Request:
        started = self._start("Rget", GET, None, None, parse(origin, True), target_rank, target)
        return self._request("Rget", started)

    def Accumulate(
        self, origin: Any, target_rank: Index, target: Any = None, op: Any = SUM
    ) -> None:
        self._start("Accumulate", ACCUMULATE, op, parse(origin, False), None, target_rank, target)

    def Raccumulate(
        self, origin: Any, target_rank: Index, target: Any = None, op: Any = SUM
    ) -> Request:
        data: Span = parse(origin, False)
        started = self._start("Raccumulate", ACCUMULATE, op, data, None, target_rank, target)
        return self._request("Raccumulate", started)

    def Get_accumulate(
        self, origin: Any, result: Any, target_rank: Index, target: Any = None, op: Any = SUM
    ) -> None:
        data: Span | None = _operand(origin, op)
        self._start("Get_accumulate", FETCH, op, data, parse(result, True), target_rank, target)

    def Rget_accumulate(
        self, origin: Any, result: Any, target_rank: Index, target: Any = None, op: Any = SUM
    ) -> Request:
        call, data = "Rget_accumulate", _operand(origin, op)
        started = self._start(call, FETCH, op, data, parse(result, True), target_rank, target)
        return self._request(call, started)

    def Fetch_and_op(
        self, origin: Any, result: Any, target_rank: Index, target_disp: Index = 0, op: Any = SUM
    ) -> None:
        old: Span = _single(parse(result, True), None)
        data: Span | None = (
            None if origin is None and op == NO_OP else _single(parse(origin, False), old)
        )
        self._start("Fetch_and_op", FETCH, op, data, old, target_rank, target_disp)

    def Compare_and_swap(
        self, origin: Any, compare: Any, result: Any, target_rank: Index, target_disp: Index = 0
    ) -> None:
        old: Span = _single(parse(result, True), None)
        pair = empty_vector(BYTES.num, 2 * old.nbytes)
        place: cython.size_t = array_address(pair)
        copy(place, _single(parse(origin, False), old).address, old.nbytes)
        copy(place + old.nbytes, _single(parse(compare, False), old).address, old.nbytes)
        both: Span = parse(pair, False)
        self._start("Compare_and_swap", SWAP, None, both, old, target_rank, target_disp)

    # Epochs. Assertions only allow an implementation to do less, and are ignored.

    def Fence(self, assertion: Any = 0) -> None:
        self._finish(_native(self).fence)

    def Lock(self, rank: Index, lock_type: Any = LOCK_EXCLUSIVE, assertion: Any = 0) -> None:
        exclusive: cython.bint = lock_type == _LOCK_EXCLUSIVE
        if not exclusive and lock_type != LOCK_SHARED:
            raise errors.failure(ERR_LOCKTYPE, "pass LOCK_EXCLUSIVE or LOCK_SHARED.")
        if rank != _PROC_NULL:
            _enter(self, rank, _native(self).lock, (rank, exclusive))

    def Unlock(self, rank: Index) -> None:
        if rank != _PROC_NULL:
            _leave(self, rank, "Unlock")

    def Lock_all(self, assertion: Any = 0) -> None:
        _enter(self, "all", _native(self).lock_all, ())

    def Unlock_all(self) -> None:
        _leave(self, "all", "Unlock_all")

    def Start(self, group: Any, assertion: Any = 0) -> None:
        _enter(self, "access", _native(self).access, (group._ranks(),))

    def Complete(self) -> None:
        _leave(self, "access", "Complete")

    def Post(self, group: Any, assertion: Any = 0) -> None:
        _enter(self, "exposure", _native(self).expose, (group._ranks(),))

    def Wait(self) -> Any:
        _leave(self, "exposure", "Wait")
        return True

    def Test(self) -> Any:
        epochs: dict[Any, Any] = _state_of(self).epochs
        block = epochs.get("exposure")
        if block is not None and type(block) is not Handle:
            block = epochs["exposure"] = keep(cython.cast(Block, block)._exit(None))
        return (block is None or block.done()) and OneSided.Wait(self)

    def Flush(self, rank: Index) -> None:
        _flush(self, _native(self).flush, rank)

    def Flush_all(self) -> None:
        _flush(self, _native(self).flush, None)

    def Flush_local(self, rank: Index) -> None:
        _flush(self, _native(self).flush_local, rank)

    def Flush_local_all(self) -> None:
        _flush(self, _native(self).flush_local, None)

    def _start(
        self,
        call: str,
        verb: cython.int,
        op: Any,
        origin: Span | None,
        result: Span | None,
        rank: Any,
        target: Any,
    ) -> Operation:
        state: WinState = _state_of(self)
        local: Span = cython.cast(Span, origin if result is None else result)
        try:
            number: cython.long = state.native._target_of(rank)
            if number < 0:
                return DONE
            there: Span = _target(state, number, target, local)
            if origin is not None and origin.nbytes != local.nbytes << (verb == SWAP):
                raise errors.failure(ERR_TYPE, f"the buffers of {call} differ in size.")
            op_code: cython.int = 0 if op is None else _code_of(op)
            element: cython.int = there.typemap.element if verb >= ACCUMULATE else 0
            if verb >= ACCUMULATE and there.nbytes and not element:
                raise errors.failure(ERR_TYPE, f"{call} needs elements of one basic type.")
            return self._transfer(
                state, call, verb, op_code, element, number, there, origin, result
            )
        except MPIError as error:
            raise self._failed(error) from None

    def _transfer(
        self,
        state: WinState,
        call: str,
        verb: cython.int,
        op_code: cython.int,
        element: cython.int,
        rank: cython.long,
        there: Span,
        origin: Span | None,
        result: Span | None,
    ) -> Operation:
        """Start one native operation if the data allows. Else run one for each run, and wait."""
        native: NativeWindow = state.native
        session = native._window.session
        offset: cython.Py_ssize_t = cython.cast(cython.Py_ssize_t, there.address)
        padded: cython.bint = (
            element > 0 and not there.typemap.dense and there.typemap.recipe is None
        )
        nbytes: cython.Py_ssize_t = there.count * there.typemap.extent if padded else there.nbytes
        if (there.typemap.dense or padded) and (result is None or result.typemap.dense or padded):
            operands, into = _bytes_of(origin, nbytes, padded), _bytes_of(result, nbytes, padded)
            offset += there.typemap.true_lb
            session.lock.acquire()
            try:
                started: Operation = native._transfer(
                    call, verb, op_code, element, rank, offset, nbytes, operands, into
                )
                if started is not DONE:
                    session.engine.note_work()
                return started
            finally:
                session.lock.release()
        data = None if origin is None else origin.packed()
        fetched = None if result is None else np.empty(nbytes, BYTES)
        handles = []
        position: cython.Py_ssize_t = 0
        with session.lock:
            for start, length in there.typemap.layout(there.count).flat().tolist():
                operands = None if data is None else data[position : position + length]
                into = None if fetched is None else fetched[position : position + length]
                started = native._transfer(
                    call, verb, op_code, element, rank, offset + start, length, operands, into
                )
                if started is not DONE:
                    handles.append(as_handle(session, started, call))
                position += length
        waitall(handles).wait()
        if result is not None:
            result.unpack(fetched)
        return DONE

    def _request(self, call: str, operation: Operation) -> Request:
        handle = as_handle(_state_of(self).native._window.session, operation, call)
        return as_request(pending(handle, None))

    def _finish(self, started: Any) -> Any:
        try:
            handle: Handle = started()
            return handle.wait()
        except MPIError as error:
            raise self._failed(error) from None


@cython.cfunc
def _state_of(window: OneSided) -> WinState:
    return cython.cast(WinState, window._live() if window._state is None else window._state)


@cython.cfunc
def _native(window: OneSided) -> Any:
    return _state_of(window).native


@cython.cfunc
def _flush(window: OneSided, flush: Any, rank: Any) -> Any:
    try:
        handle: Handle = flush(rank)
        return handle.wait()
    except MPIError as error:
        raise window._failed(error) from None


@cython.cfunc
def _enter(window: OneSided, key: Any, kind: Any, arguments: tuple[Any, ...]) -> Any:
    state: WinState = _state_of(window)
    try:
        block: Block = kind(*arguments)
        cython.cast(Handle, block._enter()).wait()
    except MPIError as error:
        raise window._failed(error) from None
    state.epochs[key] = block


@cython.cfunc
def _leave(window: OneSided, key: Any, call: str) -> Any:
    block = _state_of(window).epochs.pop(key, None)
    if block is None:
        cause = f"{call} ends an epoch, and no such epoch is open."
        raise window._failed(errors.failure(ERR_RMA_SYNC, cause))
    try:
        closing = block if type(block) is Handle else cython.cast(Block, block)._exit(None)
        cython.cast(Handle, closing).wait()
    except MPIError as error:
        raise window._failed(error) from None


@cython.cfunc
def _target(state: WinState, rank: cython.long, target: Any, local: Span) -> Span:
    """Return the span in the target's window, whose `address` is the offset in bytes."""
    displacement: cython.Py_ssize_t = 0
    count: cython.Py_ssize_t = local.count
    typemap = local.typemap
    if isinstance(target, (list, tuple)) and len(target) <= 3:
        displacement = target[0] if len(target) > 0 else 0
        count = target[1] if len(target) > 1 else count
        typemap = type_of(target[2]) if len(target) > 2 else typemap
    elif target is not None:
        if type(target) is not int and not hasattr(target, "__index__"):
            raise ValueError("target must be a displacement, or [displacement, count, datatype].")
        displacement = target
    offset: cython.Py_ssize_t = displacement * cython.cast(cython.Py_ssize_t, state.units[rank])
    there: Span = local.part(count, 0, typemap)
    there.address = offset if state.memory is not None else offset - DYNAMIC_BASE
    if there.nbytes != local.nbytes:
        raise errors.failure(
            ERR_TYPE,
            f"the origin has {local.nbytes} bytes, but the target is given as {there.nbytes}.",
        )
    return there


@cython.cfunc
def _bytes_of(span: Span | None, nbytes: cython.Py_ssize_t, padded: cython.bint) -> Any:
    """With `padded`, the span holds value-index pairs, which are taken with their padding."""
    if span is None:
        return None
    if padded:
        return array_at(span.address, nbytes, BYTES, span)
    return span.owner if span.is_vector() else span.packed()


@cython.cfunc
def _operand(origin: Any, op: Any) -> Span | None:
    return None if op is NO_OP or (op is not SUM and op == NO_OP) else parse(origin, False)


@cython.cfunc
def _single(span: Span, like: Span | None) -> Span:
    if span.count != 1 or (like is not None and span.typemap.dtype is not like.typemap.dtype):
        raise ValueError("each buffer of this call must hold one element, of the same datatype.")
    return span


@cython.cfunc
def _code_of(op: Any) -> cython.int:
    code: cython.int = reduction_of(op).code
    if not code:
        raise errors.failure(ERR_OP, "a window takes only predefined operations.")
    return code
