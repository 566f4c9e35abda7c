"""The body of a message, as a sequence of bytes that can be read or written by offset.

A payload may borrow a caller's array. `release` swaps that for a private copy, so no
address may be kept across a turn of the loop: ask `locate` each time. Whoever must keep
one (a peer process, ZeroMQ's thread) holds a `Pin`, and `release` waits for it.
"""

from __future__ import annotations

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
    is_contiguous,
)
from cython.cimports.actormpi.base.native import bytes_address, copy

from actormpi.base.strided import copy_range

RAW = 127  # The form of bytes whose meaning both ends know.
STAGE = 128 * 1024  # A strided array is read through a contiguous window of about this size.


class Pin:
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
    indirect: cython.bint  # One of `base`, `parts` and `stage` is set.
    base: Payload | None
    start: cython.Py_ssize_t  # The offset in `base`, or that of the window now in `stage`.
    parts: list[Payload] | None
    starts: list[int]
    stage: Any
    pins: list[Pin] | None
    closing: cython.bint

    def locate(self, offset: cython.Py_ssize_t) -> cython.size_t:
        """Return the address of a byte. `run(offset)` bytes are contiguous from there."""
        if not self.indirect:
            return self.address + offset
        if self.base is not None:
            return self.base.locate(self.start + offset)
        if self.parts is not None:
            index: cython.Py_ssize_t = self._part_at(offset)
            return self.parts[index].locate(offset - self.starts[index])
        start: cython.Py_ssize_t = self._window_for(offset)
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
        return min(rest, self._window_for(offset) + array_nbytes(self.stage) - offset)

    def write(
        self, offset: cython.Py_ssize_t, source: cython.size_t, nbytes: cython.Py_ssize_t
    ) -> cython.int:
        """Copy bytes in."""
        if not self.indirect:
            copy(self.address + offset, source, nbytes)
            return 0
        if self.base is not None:
            return self.base.write(self.start + offset, source, nbytes)
        while nbytes:
            step: cython.Py_ssize_t
            if self.parts is None:
                step = self._scatter(offset, source, nbytes)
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
        """Say whether `locate` gives a copy of the bytes there, which only `write` can change."""
        return self.indirect and self._holder(offset).indirect

    def read(self, target: cython.size_t) -> cython.int:
        """Copy all the bytes out."""
        offset: cython.Py_ssize_t = 0
        while offset < self.nbytes:
            step: cython.Py_ssize_t = self.run(offset)
            copy(target + offset, self.locate(offset), step)
            offset += step
        return 0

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
        """Go on with a private copy of what is borrowed. False asks to be called again later."""
        if self.base is not None:
            return self.base.release()
        if not self.borrowed:
            return True
        if not self.quiet():
            return False
        part: Payload
        for part in self.parts or ():
            part.release()
        if self.parts is None:
            self.owner = self.owner.copy()
            if self.stage is None:
                self.address = array_address(self.owner)
        self.borrowed = False
        self.filled = None
        return True

    def _window_for(self, offset: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Return where the window begins that holds this byte: the present one, if it does."""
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
        if nbytes == self.nbytes <= array_nbytes(self.stage):
            copy(self.address, source, nbytes)
            copy_elements(self.owner, self.stage)
            return nbytes
        itemsize: cython.Py_ssize_t = self.stage.itemsize
        within: cython.Py_ssize_t = offset % itemsize
        if not within and nbytes >= itemsize:
            elements = array_at(source, nbytes // itemsize, self.stage.dtype, self)
            copy_range(self.owner, offset // itemsize, elements, store=True)
            return nbytes - nbytes % itemsize
        element = array_at(self.address, 1, self.stage.dtype, self)  # It is cut in two.
        copy_range(self.owner, offset // itemsize, element, store=False)
        nbytes = min(nbytes, itemsize - within)
        copy(self.address + within, source, nbytes)
        copy_range(self.owner, offset // itemsize, element, store=True)
        return nbytes

    def _gather(self, start: cython.Py_ssize_t) -> cython.int:
        """Fill `stage` from the array's bytes at `start`."""
        if array_nbytes(self.stage) >= self.nbytes:
            return copy_elements(self.stage, self.owner)
        copy_range(self.owner, start // self.stage.itemsize, self.stage, store=False)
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
    if payload.nbytes and not is_contiguous(array):
        payload.indirect = True
        if payload.nbytes <= STAGE:
            payload.stage = empty_like(array)
        else:
            payload.stage = np.empty(max(STAGE // array.itemsize, 1), array.dtype)
        payload.address = array_address(payload.stage)
        payload.start = -1
    return payload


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
