"""Convert between numpy's dtypes and MPI's datatypes."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from actormpi.compat.constants import ORDER_C
from actormpi.compat.datatype import Datatype

__all__ = ["from_numpy_dtype", "to_numpy_dtype"]


def from_numpy_dtype(dtype: DTypeLike) -> Datatype:
    """Return a new datatype with the layout of `dtype`. Commit it before use."""
    dtype = np.dtype(dtype)
    if dtype.hasobject or not dtype.isnative or not dtype.itemsize:
        raise ValueError(f"{dtype} holds objects, nothing, or another byte order than the native.")
    if dtype.fields is not None:
        fields = [dtype.fields[name] for name in dtype.names or ()]
        parts = [from_numpy_dtype(field[0]) for field in fields]
        struct = Datatype.Create_struct([1] * len(parts), [field[1] for field in fields], parts)
        return struct.Create_resized(0, dtype.itemsize)
    if dtype.subdtype is not None:
        base, shape = from_numpy_dtype(dtype.base), dtype.shape
        if len(shape) == 1:
            return base.Create_contiguous(shape[0])
        return base.Create_subarray(shape, shape, [0] * len(shape))
    basic = Datatype.fromcode("B" if dtype.kind == "V" else dtype.char)
    count = dtype.itemsize // basic.size
    return basic.Dup() if count == 1 else basic.Create_contiguous(count)


def to_numpy_dtype(datatype: Datatype) -> np.dtype[Any]:
    """Return the dtype with the layout of `datatype`, or raise `ValueError` if there is none."""
    if not datatype:
        raise ValueError("a null datatype has no dtype.")
    if datatype.typechar != "V":
        return np.dtype(datatype.tocode())
    old, combiner, arguments = datatype.decode()
    if combiner == "NAMED":
        value, index = (part.dtype for part, _, _ in datatype._state.blocks)
        return np.dtype([("f0", value), ("f1", index)], align=True)
    if combiner == "STRUCT":
        formats = map(to_numpy_dtype, arguments["datatypes"])
        blocks = zip(formats, arguments["blocklengths"], strict=True)
        return _record(list(blocks), arguments["displacements"], datatype.extent)
    base = to_numpy_dtype(old)
    if combiner == "DUP" or (
        combiner == "RESIZED" and (datatype.lb, datatype.extent) == (0, old.ub)
    ):
        return base
    if combiner == "CONTIGUOUS":
        return np.dtype((base, (arguments["count"],)))
    if combiner == "SUBARRAY" and arguments["sizes"] == arguments["subsizes"]:
        return np.dtype(
            (base, tuple(arguments["sizes"][:: 1 if arguments["order"] == ORDER_C else -1]))
        )
    if combiner == "RESIZED" and base.fields is not None and not datatype.lb:
        fields = [base.fields[name] for name in base.names or ()]
        return _record([(f[0], 1) for f in fields], [f[1] for f in fields], datatype.extent)
    if combiner.endswith(("VECTOR", "INDEXED", "BLOCK")):
        if "stride" in arguments:
            arguments["displacements"] = [
                n * arguments["stride"] for n in range(arguments["count"])
            ]
        offsets = [
            at * (1 if combiner[0] == "H" else old.extent) for at in arguments["displacements"]
        ]
        lengths = arguments.get("blocklengths") or [arguments["blocklength"]] * len(offsets)
        return _record([(base, length) for length in lengths], offsets, datatype.ub)
    raise ValueError(f"no dtype has the layout of this {combiner} datatype.")


def _record(blocks: list[tuple[Any, int]], offsets: list[int], itemsize: int) -> np.dtype[Any]:
    formats = [base if count == 1 else np.dtype((base, (count,))) for base, count in blocks]
    itemsize = max(
        [itemsize, *(at + kind.itemsize for at, kind in zip(offsets, formats, strict=True))]
    )
    aligned = not any(
        at % kind.alignment or itemsize % kind.alignment
        for at, kind in zip(offsets, formats, strict=True)
    )
    names = [f"f{index}" for index in range(len(formats))]
    spec: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize}
    record: np.dtype[Any] = np.dtype(spec, align=aligned)
    return record
