"""The allocator behind a buffer, against a map of its bytes."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from actormpi import BSEND_OVERHEAD
from actormpi.services.buffers.storage import Storage


class Model:
    def __init__(self, size):
        self.storage = Storage(np.zeros(size, np.uint8))
        self.empty = self.storage.free.largest()
        self.taken = np.zeros(size, bool)
        self.free = size
        self.messages = []

    def start(self, nbytes):
        extents = self.storage.take(nbytes)
        assert sum(size for _, size in extents) == nbytes
        for start, size in extents:
            assert start >= 0 and start + size <= len(self.taken)
            assert not self.taken[start : start + size].any()
            self.taken[start : start + size] = True
        self.free -= nbytes + BSEND_OVERHEAD
        self.messages.append((nbytes, extents))

    def finish(self, choice):
        nbytes, extents = self.messages.pop(choice % len(self.messages))
        self.storage.give_back(extents)
        for start, size in extents:
            self.taken[start : start + size] = False
        self.free += nbytes + BSEND_OVERHEAD


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 20), st.integers(0, 3000), st.lists(st.integers(0, 99), max_size=50))
def test_k_times_size_plus_overhead_holds_k_messages_in_any_completion_order(k, size, order):
    model = Model(k * (size + BSEND_OVERHEAD))
    for _ in range(k):
        model.start(size)
    for choice in order:
        model.finish(choice)
        model.start(size)
    assert len(model.messages) == k


@settings(derandomize=True, deadline=None)
@given(
    st.integers(2000, 9000),
    st.lists(st.tuples(st.integers(0, 1800), st.integers(0, 99)), min_size=20, max_size=150),
)
def test_whatever_fits_by_count_fits_without_overlap_and_nothing_leaks(size, steps):
    model = Model(size)
    for nbytes, choice in steps:
        while nbytes + BSEND_OVERHEAD > model.free:
            model.finish(choice)
        model.start(nbytes)
    while model.messages:
        model.finish(steps[0][1])
    assert model.storage.free.largest() == model.empty
