"""The arithmetic of MINLOC and MAXLOC, on pairs of a value and its index.

`beats(x, y)` compares two values. A NaN beats every number, and a tie takes the smaller index.
"""

import copy
import decimal
import numbers
from typing import Any

import numpy as np

from actormpi.base.array_types import kind_of, label_of, restore, view_of
from actormpi.base.strided import copy_range

# The built-in types come first because a check against an abstract class is slow.
REAL = (float, int, numbers.Real, decimal.Decimal)


def is_real(dtype: Any) -> bool:
    return kind_of(dtype) in "iuf"


def is_pair(leaf: Any) -> bool:
    """Say whether this is one real value with any index, or many with one index or one each."""
    if not isinstance(leaf, list | tuple):
        return False
    values = _array(leaf[0])
    if values is None:
        return isinstance(leaf[0], REAL)
    return is_real(values.dtype) and (not values.ndim or np.shape(leaf[1]) in ((), values.shape))


def second_wins(beats: Any, a: Any, b: Any) -> bool:
    """Compare two pairs of a single value and its index."""
    wins, tie = _compare(beats, a[0], b[0])
    return bool(wins or (tie and _is_smaller(b[1], a[1])))


def pick_pair(beats: Any, a: Any, b: Any) -> list[Any] | None:
    """Return the winning value and index, or None if the two values are of different forms."""
    left, right = _array(a[0]), _array(b[0])
    if (left is None or not left.ndim) and (right is None or not right.ndim):
        left, right = a[0] if left is None else left[()], b[0] if right is None else right[()]
        value, index = b if second_wins(beats, (left, a[1]), (right, b[1])) else a
        return [copy.deepcopy(value), copy.deepcopy(index)]
    if left is None or right is None or (left.dtype, left.shape) != (right.dtype, right.shape):
        return None
    first, second = (_array(index) if _is_plain(index) else index for index in (a[1], b[1]))
    wins, tie = _compare(beats, left, right)
    wins |= tie & (second < first)
    if not _is_plain(a[0]):  # A subclass is assigned, to keep its mask or its units.
        values = left.copy()
        only_right: Any = np.ma.getmaskarray(left) > np.ma.getmaskarray(right)
        wins = np.ma.filled(wins, only_right)  # A masked value loses.
        values[wins] = right[wins]
        return [values, np.where(wins, second, first)]
    pair = np.where(wins, right, left), np.where(wins, second, first)
    return [restore(label, array) for label, array in zip(labels_of(a), pair, strict=True)]


def pick_records(beats: Any, a: Any, b: Any, out: Any) -> None:
    """Write the winners of two arrays of two fields into `out`."""
    value, index = out.dtype.names
    wins, tie = _compare(beats, a[value], b[value])
    wins |= tie & (b[index] < a[index])
    for name in (value, index):
        out[name] = np.where(wins, b[name], a[name])


def columns_of(leaf: Any) -> list[Any] | None:
    """Return a pair's values and numeric indices as plain arrays of one shape, if it has such."""
    values = view_of(leaf[0]) if isinstance(leaf, list | tuple) else None
    if values is None or not values.ndim:
        return None
    is_number = isinstance(leaf[1], int | float | np.number)
    indices = np.asarray(leaf[1]) if is_number else view_of(leaf[1])
    if indices is None or not is_real(indices.dtype):
        return None
    return [values, np.broadcast_to(indices, values.shape)]


def labels_of(pair: Any) -> list[str]:
    """Return the types of a pair's two arrays. A scalar index takes the library of the values."""
    label = label_of(pair[0])
    if _is_plain(pair[1]):
        return [label, label_of(pair[1])]
    return [label, "torch.Tensor" if label.startswith("torch") else ""]


def record_dtype(columns: list[Any]) -> Any:
    return np.dtype([("value", columns[0].dtype), ("index", columns[1].dtype)], align=True)


def copy_records(columns: list[Any], start: int, records: Any, store: bool) -> None:
    """Do for the two arrays of a pair what `copy_range` does for one array of records."""
    for column, name in zip(columns, records.dtype.names, strict=True):
        copy_range(column, start, records[name], store=store)


def _compare(beats: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """Return where the right value wins, and where the two tie."""
    left_nan, right_nan = left != left, right != right
    return beats(right, left) | (right_nan > left_nan), (left == right) | (left_nan & right_nan)


def _is_smaller(index: Any, other: Any) -> bool:
    try:
        return bool(index < other)
    except (TypeError, ValueError, RuntimeError):  # They have no order, so the left one stays.
        return False


def _is_plain(value: Any) -> bool:
    return view_of(value) is not None


def _array(value: Any) -> Any:
    array = view_of(value)
    return value if array is None and isinstance(value, np.ndarray | np.generic) else array
