"""The body of a message, as a sequence of bytes that can be read or written by offset.

A payload may borrow a caller's array. `release` swaps that for a private copy, so no
address may be kept across a turn of the loop: ask `locate` each time. Whoever must keep
one (a peer process, ZeroMQ's thread) holds a `Pin`, and `release` waits for it.

A large array is copied in steps. Until the last, the caller's array stays the true one: it is
read as before, and each write goes to both. So an operation may finish between two steps.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import (
    array_address,
    array_at,
    array_nbytes,
    copy_elements,
    empty_like,
    is_c_ordered,
    is_contiguous,
)
from cython.cimports.actormpi.base.native import bytes_address, copy

from actormpi.base.strided import copy_range

RAW = 127  # The form of bytes whose meaning both ends know.
# A strided array is read through a contiguous staging buffer of about this size.
STAGE_BYTES = cython.declare(cython.Py_ssize_t, 128 << 10)
RELEASE_STEP_BYTES = cython.declare(cython.Py_ssize_t, 1 << 20)


class Pin:
    """A claim on the address of a payload's memory, by someone who cannot ask for it anew."""

    def shut(self) -> cython.bint:
        """Start no new access to the pinned memory, and say whether all accesses have ended."""
        return True


@cython.no_gc
@cython.freelist(64)
@cython.cclass
class Payload:
    form: cython.int  # With `meta`, what the codec needs to rebuild the value.
    meta: bytes
    nbytes: cython.Py_ssize_t
    owner: Any  # Holds the bytes. An array's elements count in C order.
    borrowed: cython.bint
    fresh: cython.bint  # This core has just computed it, and is likely to write there again.
    filled: Any  # The view of the caller's `out` that a receive returns.
    address: cython.size_t
    indirect: cython.bint  # One of `base`, `parts`, `stage` and `private` is set.
    base: Payload | None
    start: cython.Py_ssize_t  # The offset in `base`, or that of the bytes now in `stage`.
    parts: list[Payload] | None
    starts: list[int]
    stage: Any
    access: Any  # Moves elements to and from `stage`, if they lie in no one array.
    private: Any  # The copy that `release` is making,
    saved: cython.Py_ssize_t  # and how many bytes it has so far.
    pins: list[Pin] | None
    closing: cython.bint  # New pins are refused.

    def locate(self, offset: cython.Py_ssize_t) -> cython.size_t:
        """Return the address of a byte. `run(offset)` bytes are contiguous from there."""
        if not self.indirect:
            return self.address + offset
        if self.base is not None:
            return self.base.locate(self.start + offset)
        if self.parts is not None:
            index: cython.Py_ssize_t = self._part_at(offset)
            return self.parts[index].locate(offset - self.starts[index])
        if self.stage is None:
            return self.address + offset
        start: cython.Py_ssize_t = self._stage_start(offset)
        if start != self.start:
            self._gather(start)
            self.start = start
        return self.address + offset - start

    def run(self, offset: cython.Py_ssize_t) -> cython.Py_ssize_t:
        rest: cython.Py_ssize_t = self.nbytes - offset
        if not self.indirect or not rest:
            return rest
        if self.base is not None:
            return min(rest, self.base.run(self.start + offset))
        if self.parts is not None:
            index: cython.Py_ssize_t = self._part_at(offset)
            return self.parts[index].run(offset - self.starts[index])
        if self.stage is None:
            return rest
        return min(rest, self._stage_start(offset) + array_nbytes(self.stage) - offset)

    def write(
        self, offset: cython.Py_ssize_t, source: cython.size_t, nbytes: cython.Py_ssize_t
    ) -> cython.int:
        """Copy bytes in."""
        if not self.indirect:
            copy(self.address + offset, source, nbytes)
            return 0
        if self.base is not None:
            return self.base.write(self.start + offset, source, nbytes)
        if self.private is not None:
            copy(array_address(self.private) + offset, source, nbytes)
        while nbytes:
            step: cython.Py_ssize_t = nbytes
            if self.stage is not None:
                step = self._scatter(offset, source, nbytes)
            elif self.parts is None:
                copy(self.address + offset, source, nbytes)
            else:
                index: cython.Py_ssize_t = self._part_at(offset)
                within: cython.Py_ssize_t = offset - self.starts[index]
                step = min(self.parts[index].nbytes - within, nbytes)
                self.parts[index].write(within, source, step)
            offset += step
            source += step
            nbytes -= step
        return 0

    def is_staged(self, offset: cython.Py_ssize_t) -> cython.bint:
        """Say whether the bytes there may be changed only by `write`, and not through `locate`."""
        return self.indirect and self._holder(offset).indirect

    def read(self, target: cython.size_t) -> cython.int:
        """Copy all the bytes out."""
        return self._read(target, 0, self.nbytes)

    def segment(self, start: cython.Py_ssize_t, nbytes: cython.Py_ssize_t) -> Payload:
        """Return a part as raw bytes. It follows this payload through a `release`."""
        part: Payload = of_memory(None, 0, nbytes)
        part.indirect = nbytes > 0
        part.base = self
        part.start = start
        return part

    def pin(self, offset: cython.Py_ssize_t, pin: Pin) -> Any:
        """Keep the run at `offset` in place until `unpin`. Return its owner; None refuses."""
        holder: Payload = self._holder(offset)
        if holder.closing or holder.indirect:
            return None
        if holder.pins is None:
            holder.pins = []
        holder.pins.append(pin)
        return holder.owner

    def unpin(self, offset: cython.Py_ssize_t, pin: Pin) -> cython.int:
        pins: list[Pin] | None = self._holder(offset).pins
        if pins is not None and pin in pins:
            pins.remove(pin)
        return 0

    def quiet(self) -> cython.bint:
        """Shut all pins, and say whether nothing outside touches the memory any more."""
        if self.base is not None:
            return self.base.quiet()
        self.closing = True
        quiet: cython.bint = True
        part: Payload
        for part in self.parts or ():
            quiet &= part.quiet()
        pin: Pin
        for pin in tuple(self.pins or ()):
            quiet &= pin.shut()
        return quiet

    def release(self) -> cython.bint:
        """Take a step toward a private copy of what is borrowed, and say whether that is done.

        While there is no memory for the copy, the answer is False and the array stays borrowed.
        """
        try:
            return self.privatize()
        except MemoryError:
            return False

    def privatize(self) -> cython.bint:
        """As `release`, but raise `MemoryError`."""
        return self._privatize(RELEASE_STEP_BYTES)

    def release_now(self) -> cython.bint:
        """Make the whole private copy in one step. It returns False only for a pinned payload."""
        return self._privatize(sys.maxsize)

    def _privatize(self, limit: cython.Py_ssize_t) -> cython.bint:
        if self.base is not None:
            return self.base._privatize(limit)
        if not self.borrowed:
            return True
        if not self.quiet():
            return False
        part: Payload
        for part in self.parts or ():
            while part.base is not None:
                part = part.base
            if part.borrowed:
                if limit <= 0 or not part._privatize(limit):
                    return False
                limit -= part.nbytes
        if self.parts is None:
            if self.private is None:
                self.private = empty_like(self.owner)
                self.indirect = True
            stop: cython.Py_ssize_t = self.saved + min(limit, self.nbytes - self.saved)
            self._read(array_address(self.private), self.saved, stop)
            self.saved = stop
            if stop < self.nbytes:
                return False
            self.owner, self.address = self.private, array_address(self.private)
            self.private = self.stage = self.access = None
            self.indirect = False
        self.borrowed = False
        self.filled = None
        return True

    def _read(
        self, target: cython.size_t, offset: cython.Py_ssize_t, stop: cython.Py_ssize_t
    ) -> cython.int:
        while offset < stop:
            step: cython.Py_ssize_t = min(self.run(offset), stop - offset)
            copy(target + offset, self.locate(offset), step)
            offset += step
        return 0

    def _stage_start(self, offset: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Return from where on `stage` must hold the bytes: as now, if this byte is among them."""
        size: cython.Py_ssize_t = array_nbytes(self.stage)
        if size >= self.nbytes:
            return 0
        if 0 <= self.start <= offset < self.start + size:
            return self.start
        start: cython.Py_ssize_t = offset - offset % self.stage.itemsize
        return start

    def _scatter(
        self, offset: cython.Py_ssize_t, source: cython.size_t, nbytes: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Write some of the bytes into a strided array, and return how many."""
        self.start = -1
        if nbytes == self.nbytes <= array_nbytes(self.stage) and self.access is None:
            copy(self.address, source, nbytes)
            copy_elements(self.owner, self.stage)
            return nbytes
        itemsize: cython.Py_ssize_t = self.stage.itemsize
        within: cython.Py_ssize_t = offset % itemsize
        if not within and nbytes >= itemsize:
            elements = array_at(source, nbytes // itemsize, self.stage.dtype, self)
            self._copy_range(offset // itemsize, elements, True)
            return nbytes - nbytes % itemsize
        element = array_at(self.address, 1, self.stage.dtype, self)  # Only part of it comes now.
        self._copy_range(offset // itemsize, element, False)
        nbytes = min(nbytes, itemsize - within)
        copy(self.address + within, source, nbytes)
        self._copy_range(offset // itemsize, element, True)
        return nbytes

    def _gather(self, start: cython.Py_ssize_t) -> cython.int:
        """Fill `stage` from the array's bytes at `start`."""
        if array_nbytes(self.stage) >= self.nbytes and self.access is None:
            return copy_elements(self.stage, self.owner)
        return self._copy_range(start // self.stage.itemsize, self.stage, False)

    def _copy_range(self, start: cython.Py_ssize_t, flat: Any, store: cython.bint) -> cython.int:
        if self.access is None:
            copy_range(self.owner, start, flat, store=store)
        else:
            self.access(start, flat, store)
        return 0

    def _holder(self, offset: cython.Py_ssize_t) -> Payload:
        if self.base is not None:
            return self.base._holder(self.start + offset)
        if self.parts is None:
            return self
        index: cython.Py_ssize_t = self._part_at(offset)
        return self.parts[index]._holder(offset - self.starts[index])

    def _part_at(self, offset: cython.Py_ssize_t) -> cython.Py_ssize_t:
        return bisect_right(self.starts, offset) - 1


def of_memory(owner: object, address: cython.size_t, nbytes: cython.Py_ssize_t) -> Payload:
    """Wrap contiguous memory that is the library's own, and that `owner` keeps alive."""
    payload: Payload = Payload.__new__(Payload)
    payload.form = RAW
    payload.meta = b""
    payload.owner = owner
    payload.address = address
    payload.nbytes = nbytes
    return payload


def of_bytes(value: bytes) -> Payload:
    return of_memory(value, bytes_address(value), len(value))


def of_array(array: Any, borrowed: cython.bint) -> Payload:
    """Wrap the elements of an `ndarray` that holds no objects, without copying them."""
    payload: Payload = of_memory(array, array_address(array), array_nbytes(array))
    payload.borrowed = borrowed
    # What lies between the fields of a caller's array must not be written.
    if payload.nbytes and not (is_contiguous(array) if borrowed else is_c_ordered(array)):
        small: cython.bint = payload.nbytes <= STAGE_BYTES
        _set_stage(payload, empty_like(array) if small else _new_stage(array.dtype))
    return payload


def of_function(access: Any, dtype: Any, shape: tuple[Any, ...], borrowed: cython.bint) -> Payload:
    """Stand for an array whose elements are computed from others, a few at a time.

    `access(start, flat, store)` does for it what `copy_range` does for a real one.
    """
    outline = np.broadcast_to(np.empty((), dtype), shape)
    payload: Payload = of_memory(outline, 0, outline.nbytes)
    payload.borrowed = borrowed
    payload.access = access
    _set_stage(payload, _new_stage(dtype))
    return payload


@cython.cfunc
def _new_stage(dtype: Any) -> Any:
    return np.empty(max(STAGE_BYTES // dtype.itemsize, 1), dtype)


@cython.cfunc
def _set_stage(payload: Payload, stage: Any) -> cython.int:
    payload.indirect = True
    payload.stage = stage
    payload.address = array_address(stage)
    payload.start = -1
    return 0


def of_parts(parts: list[Payload]) -> Payload:
    """Join one or more payloads end to end, without copying them."""
    payload: Payload = of_memory(None, 0, 0)
    payload.indirect = True
    payload.parts = parts
    payload.starts = []
    for part in parts:
        payload.starts.append(payload.nbytes)
        payload.nbytes += part.nbytes
        payload.borrowed |= part.borrowed or part.base is not None
    return payload
