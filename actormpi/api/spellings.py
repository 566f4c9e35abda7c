"""Answer mpi4py's names on a `Comm` with an `AttributeError` that gives ours.

Each is a descriptor, because a `__getattr__` would slow the lookup of every other attribute.
"""

from collections.abc import Iterable
from typing import NoReturn

# These differ only in case. Each also has a nonblocking twin.
_CALLS = """send recv ssend bsend rsend probe mprobe barrier bcast reduce allreduce scan exscan
reduce_scatter gather allgather scatter alltoall neighbor_allgather neighbor_alltoall dup"""
_PLAIN_CALLS = """sendrecv split create free abort revoke agree shrink get_info set_info shift sub
send_init recv_init attach_buffer detach_buffer flush_buffer iflush_buffer"""
_ALSO = {
    "gather": "gatherv",
    "allgather": "allgatherv",
    "scatter": "scatterv",
    "alltoall": "alltoallv alltoallw",
    "reduce_scatter": "reduce_scatter_block",
    "neighbor_allgather": "neighbor_allgatherv",
    "neighbor_alltoall": "neighbor_alltoallv neighbor_alltoallw",
}
_RENAMED = {
    "Get_rank": "rank",
    "Get_size": "size",
    "Get_group": "group",
    "Get_failed": "failed",
    "Get_coords": "coords_of()",
    "Get_cart_rank": "rank_of()",
    "Clone": "dup()",
    "Split_type": "split_shared()",
    "Create_cart": "cart()",
    "Create_graph": "graph()",
    "Create_dist_graph_adjacent": "graph()",
    "Sendrecv_replace": "sendrecv(data, ..., out=data)",
}


class _Spelling:
    def __init__(self, theirs: str, ours: str) -> None:
        self._message = (
            f"{theirs} is mpi4py's name. Here it is comm.{ours}. To run an mpi4py program "
            "unchanged, use `from actormpi import MPI`."
        )

    def __get__(self, comm: object, owner: type | None = None) -> NoReturn:
        # With a name of its own, Python does not add a guess to the message.
        raise AttributeError(self._message, name="")


def _spellings() -> dict[str, str]:
    names = {name.capitalize(): f"{name}()" for name in _PLAIN_CALLS.split()}
    for ours in _CALLS.split():
        for theirs in (ours, *_ALSO.get(ours, "").split()):
            names |= {theirs.capitalize(): f"{ours}()", f"I{theirs}": f"i{ours}()"}
    return names | _RENAMED


class Mpi4pySpellings:
    __slots__ = ()

    def __dir__(self) -> Iterable[str]:
        return [name for name in super().__dir__() if name not in _SPELLINGS]


_SPELLINGS = _spellings()
for _theirs, _ours in _SPELLINGS.items():
    setattr(Mpi4pySpellings, _theirs, _Spelling(_theirs, _ours))
