"""The names of the collectives. A kind is an index into `NAMES`, and leads each signature."""

NAMES = (
    "barrier",
    "bcast",
    "reduce",
    "allreduce",
    "scan",
    "exscan",
    "reduce_scatter",
    "gather",
    "allgather",
    "scatter",
    "alltoall",
    "neighbor_allgather",
    "neighbor_alltoall",
    "dup",
    "split",
    "split_shared",
    "create",
    "free",
    "cart",
    "graph",
    "sub",
    "set_info",
    "win_allocate",
    "win_create",
    "fence",
)
KIND_SHIFT = 27  # The bits of a signature below this one are a hash of the call's arguments.


def kind_of(name: str) -> int:
    """Return the kind that has this name."""
    return NAMES.index(name)


def name_in(signature: int) -> str:
    """Return the name of the collective that a signature belongs to."""
    kind = signature >> KIND_SHIFT
    return NAMES[kind] if kind < len(NAMES) else "an unknown collective"
