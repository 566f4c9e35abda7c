"""Equality that also minds types, dtypes, bit patterns and order."""

import dataclasses

import numpy as np


def assert_same(got, sent):
    assert type(got) is type(sent), (type(got), type(sent))
    if isinstance(sent, np.ndarray):
        assert (got.dtype, got.shape) == (sent.dtype, sent.shape), (got.dtype, got.shape)
        assert (got.dtype.str, got.dtype.metadata) == (sent.dtype.str, sent.dtype.metadata)
        assert got.flags.writeable and got.flags.aligned and not np.shares_memory(got, sent)
        assert got.flags.f_contiguous or not sent.flags.f_contiguous
        if sent.dtype.hasobject or isinstance(sent, np.ma.MaskedArray):
            assert_same(got.tolist(), sent.tolist())
        else:
            assert _bits(got) == _bits(sent), (sent.dtype, sent.shape, sent.strides)
    elif isinstance(sent, dict):
        assert_same(list(got.items()), list(sent.items()))
    elif isinstance(sent, list | tuple):
        for pair in zip(got, sent, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(type(sent)):
        assert_same(vars(got), vars(sent))
    elif isinstance(sent, float | complex):
        assert repr(got) == repr(sent)
    else:
        assert got == sent, (got, sent)


def _bits(array):
    """Leave out the padding between fields, which numpy's copies do not keep."""
    if array.dtype.names is None:
        return array.tobytes()
    return [_bits(array[name]) for name in array.dtype.names]
