"""`MPI.Datatype`: its constructors, and what it tells of itself."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Self, SupportsIndex

import numpy as np

from actormpi.compat import constants, specs
from actormpi.compat.attributes import Attributed
from actormpi.compat.constants import DISTRIBUTE_BLOCK, DISTRIBUTE_NONE, ORDER_C, ORDER_FORTRAN
from actormpi.compat.error_classes import ERR_ARG, ERR_COUNT, ERR_TRUNCATE, ERR_TYPE
from actormpi.compat.errors import failure, unavailable
from actormpi.compat.objects import CONSTANTS, wrap
from actormpi.compat.typemap import TypeMap, compose

Integers = Iterable[SupportsIndex]
_NO_EXTERNAL = "actormpi has no external32 representation. Use Pack, or numpy's byte orders"
_IN_BYTES = ("HVECTOR", "HINDEXED", "HINDEXED_BLOCK", "STRUCT", "RESIZED")
_CLASSES = dict(enumerate(("INTEGER", "REAL", "COMPLEX", "LOGICAL"), constants.TYPECLASS_INTEGER))


def _field(name: str) -> Any:
    return property(lambda self: getattr(self._live(), name))


class Datatype(Attributed):
    """The layout of data in memory."""

    _kind, _error_class = "DATATYPE", ERR_TYPE

    size, extent, lb = _field("size"), _field("extent"), _field("lb")
    true_lb, true_ub = _field("true_lb"), _field("true_ub")
    ub = property(lambda self: self.lb + self.extent)
    true_extent = property(lambda self: self.true_ub - self.true_lb)

    def Get_size(self) -> int:
        return int(self.size)

    def Get_extent(self) -> tuple[int, int]:
        return self.lb, self.extent

    def Get_true_extent(self) -> tuple[int, int]:
        return self.true_lb, self.true_extent

    def Commit(self) -> Self:
        self._live().commit()
        return self

    def Free(self) -> None:
        self._live_own()
        self._delete_attributes()
        self._state = None

    # Constructors.

    def Dup(self) -> Self:
        made = self._derive("DUP", compose([(self._live(), 0, ())]))
        made._state.code, made._state.attributes = self._state.code, self._copy_attributes()
        if self._state.dense:
            made._state.commit()
        return made

    Create_dup = Dup

    def Create_contiguous(self, count: int) -> Self:
        count = _count(count)
        return self._derive("CONTIGUOUS", compose([self._block(count, 0)]), count=count)

    def Create_vector(self, count: int, blocklength: int, stride: int) -> Self:
        return self._vector("VECTOR", count, blocklength, stride, self.extent)

    def Create_hvector(self, count: int, blocklength: int, stride: int) -> Self:
        return self._vector("HVECTOR", count, blocklength, stride, 1)

    def Create_indexed(self, blocklengths: Integers, displacements: Integers) -> Self:
        return self._indexed("INDEXED", blocklengths, displacements, self.extent)

    def Create_hindexed(self, blocklengths: Integers, displacements: Integers) -> Self:
        return self._indexed("HINDEXED", blocklengths, displacements, 1)

    def Create_indexed_block(self, blocklength: int, displacements: Integers) -> Self:
        return self._indexed_block("INDEXED_BLOCK", blocklength, displacements, self.extent)

    def Create_hindexed_block(self, blocklength: int, displacements: Integers) -> Self:
        return self._indexed_block("HINDEXED_BLOCK", blocklength, displacements, 1)

    @classmethod
    def Create_struct(
        cls, blocklengths: Integers, displacements: Integers, datatypes: Iterable[Datatype]
    ) -> Self:
        lengths, offsets = list(map(_count, blocklengths)), _integers(displacements)
        types = [Datatype(datatype) for datatype in datatypes]
        blocks = [old._block(n, at) for old, n, at in zip(types, lengths, offsets, strict=True)]
        made = compose(blocks, None, True)
        arguments = {"blocklengths": lengths, "displacements": offsets, "datatypes": types}
        made.recipe = "STRUCT", None, arguments
        return wrap(cls, made)

    def Create_subarray(
        self, sizes: Integers, subsizes: Integers, starts: Integers, order: int = ORDER_C
    ) -> Self:
        whole, part, corner = _integers(sizes), _integers(subsizes), _integers(starts)
        axes: list[tuple[int, int]] = []
        offset, stride = 0, self.extent
        for size, subsize, start in _innermost_first(order, whole, part, corner):
            if subsize < 0 or not 0 <= start <= size - subsize:
                raise failure(ERR_ARG, f"{part} elements from {corner} do not lie within {whole}.")
            axes.insert(0, (subsize, stride))
            offset, stride = offset + start * stride, stride * size
        made = compose([(self._state, offset, tuple(axes))], (0, stride))
        return self._derive(
            "SUBARRAY", made, sizes=whole, subsizes=part, starts=corner, order=order
        )

    def Create_darray(
        self,
        size: int,
        rank: int,
        gsizes: Integers,
        distribs: Integers,
        dargs: Integers,
        psizes: Integers,
        order: int = ORDER_C,
    ) -> Self:
        names, values = ("gsizes", "distribs", "dargs", "psizes"), (gsizes, distribs, dargs, psizes)
        lists = dict(zip(names, map(_integers, values), strict=True))
        if not 0 <= rank < size == math.prod(lists["psizes"]):
            raise failure(ERR_ARG, f"rank {rank} of {size} is not in a grid of {lists['psizes']}.")
        coords = _integers(np.unravel_index(rank, lists["psizes"]))
        made = self._live()
        for axis in _innermost_first(order, *lists.values(), coords):
            made = _distribute(made, *axis)
        return self._derive("DARRAY", made, size=size, rank=rank, **lists, order=order)

    def Create_resized(self, lb: int, extent: int) -> Self:
        lb, extent = _integers((lb, extent))
        made = compose([(self._live(), 0, ())], (lb, extent))
        return self._derive("RESIZED", made, lb=lb, extent=extent)

    @classmethod
    def Get_value_index(cls, value: Datatype, index: Datatype) -> Self:
        value._live()
        known = index._live() is CONSTANTS["INT"]._state
        name = "INT_INT" if value == index else f"{value._constant_name()}_INT"
        return wrap(cls, CONSTANTS[name]._state if known and name in CONSTANTS else None)

    @classmethod
    def Match_size(cls, typeclass: int, size: int) -> Self:
        found = CONSTANTS.get(f"{_CLASSES.get(typeclass)}{size}")
        if not found:
            raise failure(ERR_ARG, f"no datatype of the class {typeclass} has {size} bytes.")
        return wrap(cls, found._state)

    @classmethod
    def Create_f90_integer(cls, r: int) -> Self:
        return wrap(cls, _fortran("INTEGER", r=r))

    @classmethod
    def Create_f90_real(cls, p: int, r: int) -> Self:
        return wrap(cls, _fortran("REAL", p=p, r=r))

    @classmethod
    def Create_f90_complex(cls, p: int, r: int) -> Self:
        return wrap(cls, _fortran("COMPLEX", p=p, r=r))

    def _block(self, count: int, offset: int) -> tuple[Any, ...]:
        state = self._live()
        return state, offset, ((count, state.extent),)

    def _vector(self, combiner: str, count: int, length: int, stride: int, unit: int) -> Self:
        count, length, stride = _count(count), _count(length), operator.index(stride)
        made = compose([(self._live(), 0, ((count, stride * unit), (length, self.extent)))])
        return self._derive(combiner, made, count=count, blocklength=length, stride=stride)

    def _indexed(self, combiner: str, counts: Integers, places: Integers, unit: int) -> Self:
        lengths, offsets = list(map(_count, counts)), _integers(places)
        made = compose([self._block(n, at * unit) for n, at in zip(lengths, offsets, strict=True)])
        return self._derive(combiner, made, blocklengths=lengths, displacements=offsets)

    def _indexed_block(self, combiner: str, length: int, places: Integers, unit: int) -> Self:
        length, offsets = _count(length), _integers(places)
        made = compose([self._block(length, offset * unit) for offset in offsets])
        return self._derive(combiner, made, blocklength=length, displacements=offsets)

    def _derive(self, combiner: str, made: TypeMap, /, **arguments: Any) -> Self:
        made.recipe = combiner, self._state, arguments
        return wrap(type(self), made)

    # Decoding.

    def decode(self) -> tuple[Datatype, str, dict[str, Any]]:
        """Return the old type, and the name and arguments of the constructor."""
        if self._live().recipe is None:
            return self, "NAMED", {}
        combiner, old, arguments = self._state.recipe
        return wrap(Datatype, old), combiner, {k: specs.snapshot(v) for k, v in arguments.items()}

    def Get_contents(self) -> tuple[list[int], list[int], list[int], list[Datatype]]:
        """Return the constructor's integers, addresses, large counts and datatypes."""
        old, combiner, arguments = self.decode()
        if combiner == "NAMED":
            raise failure(ERR_TYPE, "a named datatype has no contents.")
        types = arguments.pop("datatypes", [old] if old else [])
        integers = [len(value) for value in arguments.values() if isinstance(value, list)][:1]
        if combiner == "DARRAY":
            integers[:0] = arguments.pop("size"), arguments.pop("rank")
        addresses: list[int] = []
        for name, value in arguments.items():
            in_bytes = combiner in _IN_BYTES and not name.startswith(("count", "blocklength"))
            (addresses if in_bytes else integers).extend(value if type(value) is list else [value])
        return integers, addresses, [], types

    def Get_envelope(self) -> tuple[int, ...]:
        contents: tuple[list[Any], ...] = ([],) * 4 if self.is_named else self.Get_contents()
        return *map(len, contents), self.combiner

    contents, envelope = property(Get_contents), property(Get_envelope)

    @property
    def combiner(self) -> int:
        recipe = self._live().recipe
        return int(getattr(constants, f"COMBINER_{recipe[0] if recipe else 'NAMED'}"))

    @property
    def is_named(self) -> bool:
        return self._state is None or self._state.recipe is None

    @property
    def is_predefined(self) -> bool:
        return self.is_named or self._state.recipe[0].startswith("F90")

    def _reduce_own(self) -> Any:
        return _rebuild, self.decode()

    # Type codes.

    @classmethod
    def fromcode(cls, code: str) -> Datatype:
        if code not in specs.TYPES_BY_CODE:
            raise ValueError(f"no datatype has the code {code!r}.")
        found: Datatype = specs.TYPES_BY_CODE[code]
        return found

    def tocode(self) -> str:
        if not self or self._state.code is None:
            raise ValueError("only a basic datatype has a type code.")
        return self.typestr if self.typechar in "cU" else self.typechar

    @property
    def typechar(self) -> str:
        return (self._state.code or "V") if self else ""

    @property
    def typestr(self) -> str:
        special = {"": "", "c": "S1", "U": "U1", "V": f"V{self.extent if self else 0}"}
        return special[self.typechar] if self.typechar in special else self._state.dtype.str[1:]

    # Packing.

    def Pack_size(self, count: int, comm: object) -> int:
        return _count(count) * self.Get_size()

    def Pack(self, inbuf: Any, outbuf: Any, position: int, comm: object) -> int:
        """Copy all of `inbuf` to `outbuf` at `position`, and return the position after it."""
        data = self._fill(inbuf, False)
        _packed_part(outbuf, True, position, data.nbytes).unpack(data.packed())
        return position + data.nbytes

    def Unpack(self, inbuf: Any, position: int, outbuf: Any, comm: object) -> int:
        """Fill `outbuf` from `inbuf` at `position`, and return the position after that."""
        room = self._fill(outbuf, True)
        room.unpack(_packed_part(inbuf, False, position, room.nbytes).packed())
        return position + room.nbytes

    def _fill(self, memory: Any, writable: bool) -> specs.Span:
        """Return as many of this type as an object has extents for."""
        count = specs.parse([memory, "B"], writable).nbytes // self.extent if self.extent else 0
        return specs.parse([memory, count, self], writable)

    Pack_external = unavailable("Pack_external", _NO_EXTERNAL)
    Unpack_external = unavailable("Unpack_external", _NO_EXTERNAL)
    Pack_external_size = unavailable("Pack_external_size", _NO_EXTERNAL)


def _packed_part(memory: Any, writable: bool, position: int, nbytes: int) -> specs.Span:
    span = specs.parse([memory, "B"], writable)
    if not 0 <= position <= span.nbytes - nbytes:
        raise failure(
            ERR_TRUNCATE, f"a buffer of {span.nbytes} bytes has no {nbytes} from byte {position}."
        )
    return span.part(nbytes, position, span.typemap)


def _integers(values: Integers) -> list[int]:
    return list(map(operator.index, values))


def _count(value: SupportsIndex) -> int:
    if (count := operator.index(value)) < 0:
        raise failure(ERR_COUNT, f"a count or block length is {count}, but cannot be negative.")
    return count


def _innermost_first(order: int, *columns: Sequence[int]) -> list[tuple[int, ...]]:
    if order not in (ORDER_C, ORDER_FORTRAN):
        raise failure(ERR_ARG, f"order is {order!r}. Pass MPI.ORDER_C or MPI.ORDER_FORTRAN.")
    return list(zip(*columns, strict=True))[:: -1 if order == ORDER_C else 1]


def _distribute(old: TypeMap, size: int, how: int, block: int, ranks: int, coord: int) -> TypeMap:
    """Return one rank's part of an axis of `size` elements, dealt out in blocks."""
    if how == DISTRIBUTE_NONE:
        block, ranks, coord = size, 1, 0
    elif block == constants.DISTRIBUTE_DFLT_DARG:
        block = -(-size // ranks) if how == DISTRIBUTE_BLOCK else 1
    if block < 1 or (how == DISTRIBUTE_BLOCK and block * ranks < size):
        raise failure(ERR_ARG, f"{ranks} blocks of {block} do not cover {size} elements.")
    full = len(range(coord, size // block, ranks))
    tail = (coord + full * ranks) * block
    blocks = [
        (
            old,
            coord * block * old.extent,
            ((full, ranks * block * old.extent), (block, old.extent)),
        ),
        (old, tail * old.extent, ((max(size - tail, 0), old.extent),)),
    ]
    return compose(blocks, (0, size * old.extent))


@functools.cache
def _fortran(kind: str, **digits: int) -> TypeMap:
    """Return the smallest type with `p` decimal digits and the exponent range `r`."""
    for size in (1, 2, 4, 8) if kind == "INTEGER" else (4, 8, 16):
        if kind == "INTEGER":
            precision, exponents = 0, int(math.log10(2 ** (8 * size - 1)))
        else:
            limits = np.finfo(f"f{size}")
            precision, exponents = limits.precision, int(-np.log10(limits.tiny))
        if digits.get("p", 0) <= precision and digits["r"] <= exponents:
            made: TypeMap = CONSTANTS[f"{kind}{size << (kind == 'COMPLEX')}"].Dup()._state
            made.recipe = f"F90_{kind}", None, digits
            return made
    raise failure(ERR_ARG, f"no Fortran {kind} has {digits}.")


def _rebuild(old: Datatype, combiner: str, arguments: dict[str, Any]) -> Any:
    constructor = "Dup" if combiner == "DUP" else f"Create_{combiner.lower()}"
    return getattr(old, constructor)(**arguments).Commit()
