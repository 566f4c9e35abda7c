"""Where each rank of a window has its memory. A peer's is mapped when it is first needed.

Invariant: a peer keeps what is listed here until this rank has left the window.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.actormpi.base.arrays import array_address, array_at
from cython.cimports.actormpi.base.native import load
from cython.cimports.actormpi.services.windows.control import ADDRESS, control_size, shape_in

from actormpi.actor.context import Context
from actormpi.transport.link import Link


class Directory:
    context: Context
    table: Any  # A row of 64-bit words for each rank: its elements, and its control's address.
    rows: cython.size_t  # The table's address.
    controls: dict[int, int]  # By rank: the address in this process, or 0.
    shared: cython.bint  # The arrays can be mapped too.

    def __init__(self, context: Context, table: Any, shared: bool) -> None:
        self.context = context
        self.table = table
        self.rows = array_address(table)
        self.controls = {}
        self.shared = shared

    def count_of(self, rank: cython.long) -> cython.Py_ssize_t:
        return load(self.rows + 16 * rank)

    def link_to(self, rank: cython.long) -> Link:
        return self.context.session.node.routes[self.context.world_rank(rank)]

    def control_of(self, rank: cython.long) -> cython.size_t:
        """Return the address of a rank's control memory, or 0 if this process cannot map it."""
        address = self.controls.get(rank)
        if address is None:
            nbytes = control_size(self.context.size, self.shared)
            there = load(self.rows + 16 * rank + 8)
            address = self.controls[rank] = self.link_to(rank).mapped(there, nbytes)
        return address

    def array_of(self, rank: cython.long, dtype: Any) -> Any:
        """Return a view of a rank's array, or None if this process cannot map it."""
        control: cython.size_t = self.control_of(rank) if self.shared else 0
        if not control:
            return None
        link: Link = self.link_to(rank)
        count = self.count_of(rank)
        address = link.mapped(load(control + ADDRESS), count * dtype.itemsize)
        return array_at(address, count, dtype, link).reshape(shape_in(control)) if address else None
