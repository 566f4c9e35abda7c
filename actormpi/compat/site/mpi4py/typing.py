"""The names that programs use in annotations."""

from typing import Any, SupportsIndex, TypeAlias, TypeVar

from actormpi.compat.datatype import Datatype

Aint = Count = Displ = Offset = SupportsIndex
TypeSpec: TypeAlias = Datatype | str
Buffer = SupportsBuffer = SupportsDLPack = SupportsCAI = Bottom = InPlace = Any
BufSpec = BufSpecB = BufSpecV = BufSpecW = TargetSpec = Any

S = TypeVar("S")
T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
