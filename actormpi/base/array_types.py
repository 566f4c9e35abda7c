"""Decide what an array is. No other module knows a type of array other than `ndarray`.

    ndarray, memmap    Plain memory.
    a CPU tensor       Plain memory too, with a label by which `restore` gives its type back.
    other subclasses   They may hold more than their elements, such as a mask or units. So they
                       are pickled, combined and assigned by their own code.
    other buffers      They are pickled, but their memory can be filled or copied from.

A library is imported only to rebuild one of its arrays that another rank has sent.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib import import_module
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import is_read_only_capsule, make_writable

from actormpi.base.errors import ArgumentError, ArgumentTypeError

# numpy's `longdouble` has 16 bytes on both x86-64 and Arm, but another format.
LONG_DOUBLE_BITS = np.finfo(np.longdouble).nmant
JAX_ALIGNMENT_BYTES = 64  # JAX adopts memory without a copy only if it is aligned so.
_ndarray = cython.declare(object, np.ndarray)
_dtype = cython.declare(object, np.dtype)


class _Library:
    """Arrays that are plain memory under another type. This base serves `np.memmap`."""

    mutable = True

    def view(self, value: Any) -> Any:
        return np.asarray(value)

    def label(self, value: Any) -> str:
        return ""

    def is_bare(self, value: Any) -> bool:
        return True

    def check_data(self, value: Any, reduced: bool) -> None:
        pass

    def check_out(self, out: Any) -> None:
        _check_flag(out)


class _Torch(_Library):
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.classes = (torch.Tensor, torch.nn.Parameter)
        self.export = torch.utils.dlpack.to_dlpack
        names = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 float32 float64"
        self.numpy_dtypes = {
            getattr(torch, name, None) for name in [*names.split(), "complex64", "complex128"]
        }

    def view(self, value: Any) -> Any:
        if not self._is_dense(value):
            return None
        if value.is_conj() or value.is_neg():  # Its memory does not hold its values yet.
            value = value.resolve_conj().resolve_neg()
        dtype = None
        if value.dtype not in self.numpy_dtypes:
            dtype = _ml_dtype(value.dtype)
            if dtype is None:
                return None
            value = value.detach().view(getattr(self.torch, f"int{8 * dtype.itemsize}"))
        array = make_writable(np.from_dlpack(_Capsule(self.export(value))))
        return array if dtype is None else array.view(dtype)

    def label(self, value: Any) -> str:
        name = "torch.Tensor" if type(value) is self.torch.Tensor else "torch.Parameter"
        return f"{name}+grad" if value.requires_grad and value.is_leaf else name

    def is_bare(self, value: Any) -> bool:
        return not vars(value)

    def check_data(self, value: Any, reduced: bool) -> None:
        if self._is_tracked(value) and (reduced or not value.is_leaf):
            raise ArgumentError(
                "this tensor requires grad, but no gradient would flow back to it from the result. "
                "Pass tensor.detach(), or make the call under torch.no_grad().",
                "ERR_BUFFER",
            )

    def check_out(self, out: Any) -> None:
        if self._is_tracked(out):
            raise ArgumentError(
                "out requires grad, and autograd cannot record that it is overwritten. "
                "Make the call under torch.no_grad(), or pass out.detach().",
                "ERR_BUFFER",
            )
        known = out.dtype in self.numpy_dtypes or _ml_dtype(out.dtype) is not None
        if not (known and self._is_dense(out)):
            raise _unfit(out, "it is not a dense CPU tensor of a dtype that numpy or ml_dtypes has")
        if out.is_conj() or out.is_neg() or _repeats(out):
            raise ArgumentError(
                "out is a conjugated, negated or expanded view, which cannot be written in place. "
                "Pass out.clone().",
                "ERR_BUFFER",
            )
        # A backward pass that needs the old values then raises, as after any in-place operation.
        self.torch.autograd.graph.increment_version(out)

    def _is_dense(self, value: Any) -> bool:
        plain = type(value) in self.classes and value.is_cpu and not value.is_nested
        return bool(plain and value.layout is self.torch.strided)

    def _is_tracked(self, value: Any) -> bool:
        return bool(value.requires_grad and self.torch.is_grad_enabled())


class _Jax(_Library):
    mutable = False

    def view(self, value: Any) -> Any:
        try:
            (device,) = value.devices()
            return np.asarray(value) if device.platform == "cpu" else None
        except (TypeError, ValueError):  # A tracer, a random key, or one on several devices.
            return None

    def label(self, value: Any) -> str:
        return "jax"

    def is_bare(self, value: Any) -> bool:
        return not value.weak_type

    def check_out(self, out: Any) -> None:
        raise ArgumentError(
            "out is a JAX array, which is immutable. Leave out unset, and use the result.",
            "ERR_BUFFER",
        )


@cython.cclass
class _Capsule:
    """Hands numpy a DLPack capsule that has already been exported."""

    capsule: object

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: object) -> Any:
        return self.capsule


def _find_library(kind: Any) -> Any:
    if kind is np.memmap:
        return _Library()
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _Torch(sys.modules["torch"])
    return _Jax() if issubclass(kind, getattr(sys.modules.get("jax"), "Array", ())) else None


_library_of: Callable[[Any], Any] = lru_cache(256)(_find_library)


def view_of(value: object) -> Any:
    """Return an `ndarray` of the memory of an array that is plain memory, or else None."""
    kind = type(value)
    if kind is _ndarray:
        return value
    if kind is float or kind is int or value is None:
        return None
    library = _library_of(kind)
    return None if library is None else library.view(value)


def label_of(value: object) -> str:
    """Return what `restore` needs to give the type of `value` to an `ndarray`."""
    label: str = "" if type(value) is _ndarray else _library_of(type(value)).label(value)
    return label


def restore(label: str, array: Any) -> Any:
    """Return an array of our own, uncopied, as the type that `label` names."""
    if not label:
        return array
    return _as_jax(array) if label == "jax" else _as_torch(label, array)


def empty(label: str, shape: tuple[int, ...], dtype: Any) -> Any:
    """Return new memory that `restore` will not have to copy."""
    if label != "jax":
        return np.empty(shape, dtype)
    memory = np.empty(math.prod(shape) * dtype.itemsize + JAX_ALIGNMENT_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % JAX_ALIGNMENT_BYTES)


def is_bare(value: object) -> cython.bint:
    """Say whether its view and its label are all there is to an array that has a view."""
    return type(value) is _ndarray or _library_of(type(value)).is_bare(value)


def is_mutable_array(value: object) -> cython.bint:
    """Say whether this is an array that its caller might expect a call to fill."""
    library = None if value is None else _library_of(type(value))
    return isinstance(value, np.ndarray) if library is None else library.mutable


def has_own_rules(value: object) -> cython.bint:
    """Say whether this is an `ndarray` whose class does more on assignment than to copy."""
    return isinstance(value, np.ndarray) and type(value).__setitem__ is not np.ndarray.__setitem__


def check_data(value: object, reduced: bool) -> None:
    """Refuse a tensor if to send it, or to reduce it, would cut it off from autograd."""
    library = _library_of(type(value))
    if library is not None:
        library.check_data(value, reduced)


def as_writable(out: Any) -> Any:
    """Return an array as it is, and another buffer as an `ndarray`, if it can be filled."""
    library = _library_of(type(out))
    if library is not None:
        library.check_out(out)
        return out
    if not isinstance(out, np.ndarray):
        try:
            out = _view_of_buffer(out)
        except (TypeError, ValueError, BufferError, RuntimeError) as error:
            raise _unfit(out, error) from error
    _check_flag(out)
    if has_own_rules(out) and isinstance(out, np.ma.MaskedArray) and out.mask is np.ma.nomask:
        out.mask = False  # Until it has a mask, masking a slice of it would not show in it.
    return out


def elements_of(value: Any) -> Any:
    """Return an `ndarray` that holds all there is to `value`, or None if none can."""
    array = view_of(value)
    if array is not None or has_own_rules(value):
        return array
    if isinstance(value, np.ndarray | np.generic | int | float | complex):
        return np.asarray(value)
    try:
        return None if _library_of(type(value)) else _view_of_buffer(value)
    except (TypeError, ValueError, BufferError, RuntimeError):
        return None


def reduction_of(value: Any) -> Any:
    """Return how to pickle an array or a dtype that its own `__reduce__` serves badly.

    torch pickles a view with all of its storage, and numpy a subclass in native byte order.
    """
    if isinstance(value, _dtype):  # type: ignore[arg-type]
        if value.char not in "gG" or value.names is not None:
            return NotImplemented
        return _long_double, (value.str, LONG_DOUBLE_BITS, value.metadata and dict(value.metadata))
    library = _library_of(type(value))
    if library is not None:
        library.check_data(value, False)
        array = library.view(value)
        if array is None or not library.is_bare(value):
            return NotImplemented
        return restore, (library.label(value), array)
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        return _converted, (value.astype(value.dtype.newbyteorder("=")), value.dtype)
    return NotImplemented


def dtypes_in(dtype: Any) -> Iterator[Any]:
    """Yield a dtype and those of its fields, at any depth."""
    yield dtype.base
    for name in dtype.base.names or ():
        yield from dtypes_in(dtype.base[name])


def kind_of(dtype: Any) -> str:
    """Return `dtype.kind`, but "f" for the floats of ml_dtypes, such as bfloat16."""
    is_float = dtype.type.__module__ == "ml_dtypes" and "float" in dtype.name
    return "f" if is_float else str(dtype.kind)


def _check_flag(out: Any) -> None:
    if not out.flags.writeable:
        raise ArgumentError(
            "out is read-only. Pass a writable array, or leave out unset.", "ERR_BUFFER"
        )


def _unfit(out: object, reason: object) -> Exception:
    return ArgumentTypeError(
        f"out must be an array, a writable buffer or a CPU tensor, and this "
        f"{type(out).__name__} cannot serve: {reason}",
        "ERR_BUFFER",
    )


def _view_of_buffer(value: Any) -> Any:
    if not hasattr(value, "__dlpack__"):
        return np.asarray(memoryview(value))
    try:
        capsule = value.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:  # The signature from before DLPack 1.0.
        capsule = value.__dlpack__()
    # numpy's answer is no use: it says read-only of every old capsule, and before 2.2.5 of all.
    read_only = is_read_only_capsule(capsule) or _is_read_only_buffer(value)
    array = np.from_dlpack(_Capsule(capsule))
    return array if read_only else make_writable(array)


def _is_read_only_buffer(value: Any) -> bool:
    try:
        return memoryview(value).readonly
    except TypeError:
        return False


def _repeats(tensor: Any) -> bool:
    return not tensor.is_contiguous() and any(
        size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )


@lru_cache
def _ml_dtype(torch_dtype: Any) -> Any:
    name = str(torch_dtype).removeprefix("torch.")
    try:
        return np.dtype(getattr(import_module("ml_dtypes"), name)) if "float" in name else None
    except (ImportError, AttributeError):
        return None


def _as_torch(label: str, array: Any) -> Any:
    torch = sys.modules.get("torch") or import_module("torch")
    if array.dtype.isbuiltin == 1:
        tensor = torch.from_numpy(array)
    else:
        bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
        tensor = bits.view(getattr(torch, array.dtype.name))
    if label == "torch.Tensor":
        return tensor
    if label.startswith("torch.Parameter"):
        return torch.nn.Parameter(tensor, label.endswith("+grad"))
    return tensor.requires_grad_()


def _as_jax(array: Any) -> Any:
    jax = import_module("jax")
    device = None if jax.default_backend() == "cpu" else jax.local_devices(backend="cpu")[0]
    result = jax.device_put(array, device)
    if result.dtype != array.dtype:
        raise ArgumentTypeError(
            f"JAX would narrow {array.dtype} to {result.dtype} on this rank. "
            "Set jax_enable_x64 alike on all ranks."
        )
    return result


def _converted(array: Any, dtype: Any) -> Any:
    return array.astype(dtype)


def _long_double(name: str, bits: int, metadata: Any) -> Any:
    if bits != LONG_DOUBLE_BITS:
        raise ArgumentTypeError(
            f"the sender's longdouble has a mantissa of {bits} bits, but this machine's has "
            f"{LONG_DOUBLE_BITS}. Between such machines, send float64."
        )
    return np.dtype(name, metadata=metadata) if metadata else np.dtype(name)
