"""The named datatypes, and the type codes that stand for them."""

import numpy as _np

from actormpi.compat import specs as _specs
from actormpi.compat import typemap as _typemap
from actormpi.compat.datatype import Datatype
from actormpi.compat.objects import predefine as _predefine
from actormpi.services.windows.actions import ELEMENTS as _ELEMENTS

# Types that hold the same numbers get one dtype, so that ranks may mix them in a reduction.
_SAME_AS = {"c": "b", "U": "i", "p": "l", "q": "l", "Q": "L"}


def _named(name: str, state: _typemap.TypeMap, element: _np.dtype) -> Datatype:
    state.name = f"MPI_{name}"
    state.element = _ELEMENTS.index(element, 1)
    return _predefine(Datatype, name, state)


def _basic(name: str, code: str) -> Datatype:
    dtype = _np.dtype(_SAME_AS.get(code, code))
    return _named(name, _typemap.basic(dtype, code), dtype)


def _pair(name: str, value: Datatype) -> Datatype:
    """Return the type of a value and its index, laid out as a C struct."""
    fields = [("value", value._state.dtype), ("index", "i")]
    state = Datatype.Create_struct([1, 1], [0, max(value.size, 4)], [value, INT]).Commit()._state
    state.recipe, state.dtype = None, _np.dtype(fields)
    return _named(name, state, _np.dtype(fields, align=True))


DATATYPE_NULL = _predefine(Datatype, "DATATYPE_NULL", None)
BFLOAT16_T = LOGICAL16 = INTEGER16 = COMPLEX4 = Datatype()  # numpy cannot compute with these.

PACKED = _basic("PACKED", "B")
BYTE = _basic("BYTE", "B")
AINT = _basic("AINT", "p")
OFFSET = _basic("OFFSET", "p")
COUNT = _basic("COUNT", "p")
CHAR = _basic("CHAR", "c")
WCHAR = _basic("WCHAR", "U")
SIGNED_CHAR = _basic("SIGNED_CHAR", "b")
SHORT = SIGNED_SHORT = _basic("SHORT", "h")
INT = SIGNED_INT = _basic("INT", "i")
LONG = SIGNED_LONG = _basic("LONG", "l")
LONG_LONG = SIGNED_LONG_LONG = _basic("LONG_LONG", "q")
UNSIGNED_CHAR = _basic("UNSIGNED_CHAR", "B")
UNSIGNED_SHORT = _basic("UNSIGNED_SHORT", "H")
UNSIGNED = UNSIGNED_INT = _basic("UNSIGNED", "I")
UNSIGNED_LONG = _basic("UNSIGNED_LONG", "L")
UNSIGNED_LONG_LONG = _basic("UNSIGNED_LONG_LONG", "Q")
FLOAT = FLOAT32_T = _basic("FLOAT", "f")
DOUBLE = FLOAT64_T = _basic("DOUBLE", "d")
LONG_DOUBLE = _basic("LONG_DOUBLE", "g")
C_BOOL = BOOL = _basic("C_BOOL", "?")
INT8_T = SINT8_T = _basic("INT8_T", "b")
INT16_T = SINT16_T = _basic("INT16_T", "h")
INT32_T = SINT32_T = _basic("INT32_T", "i")
INT64_T = SINT64_T = _basic("INT64_T", "l")
UINT8_T = _basic("UINT8_T", "B")
UINT16_T = _basic("UINT16_T", "H")
UINT32_T = _basic("UINT32_T", "I")
UINT64_T = _basic("UINT64_T", "L")
FLOAT16_T = _basic("FLOAT16_T", "e")
C_FLOAT_COMPLEX = C_COMPLEX = _basic("C_FLOAT_COMPLEX", "F")
C_DOUBLE_COMPLEX = _basic("C_DOUBLE_COMPLEX", "D")
C_LONG_DOUBLE_COMPLEX = _basic("C_LONG_DOUBLE_COMPLEX", "G")
CXX_BOOL = _basic("CXX_BOOL", "?")
CXX_FLOAT_COMPLEX = _basic("CXX_FLOAT_COMPLEX", "F")
CXX_DOUBLE_COMPLEX = _basic("CXX_DOUBLE_COMPLEX", "D")
CXX_LONG_DOUBLE_COMPLEX = _basic("CXX_LONG_DOUBLE_COMPLEX", "G")
CHARACTER = _basic("CHARACTER", "c")
LOGICAL = F_BOOL = _basic("LOGICAL", "i")
INTEGER = F_INT = _basic("INTEGER", "i")
REAL = F_FLOAT = _basic("REAL", "f")
DOUBLE_PRECISION = F_DOUBLE = _basic("DOUBLE_PRECISION", "d")
COMPLEX = F_COMPLEX = F_FLOAT_COMPLEX = _basic("COMPLEX", "F")
DOUBLE_COMPLEX = F_DOUBLE_COMPLEX = _basic("DOUBLE_COMPLEX", "D")
LOGICAL1 = _basic("LOGICAL1", "b")
LOGICAL2 = _basic("LOGICAL2", "h")
LOGICAL4 = _basic("LOGICAL4", "i")
LOGICAL8 = _basic("LOGICAL8", "l")
INTEGER1 = _basic("INTEGER1", "b")
INTEGER2 = _basic("INTEGER2", "h")
INTEGER4 = _basic("INTEGER4", "i")
INTEGER8 = _basic("INTEGER8", "l")
REAL2 = _basic("REAL2", "e")
REAL4 = _basic("REAL4", "f")
REAL8 = _basic("REAL8", "d")
REAL16 = _basic("REAL16", "g")
COMPLEX8 = _basic("COMPLEX8", "F")
COMPLEX16 = _basic("COMPLEX16", "D")
COMPLEX32 = _basic("COMPLEX32", "G")

SHORT_INT = _pair("SHORT_INT", SHORT)
INT_INT = TWOINT = _pair("INT_INT", INT)
LONG_INT = _pair("LONG_INT", LONG)
FLOAT_INT = _pair("FLOAT_INT", FLOAT)
DOUBLE_INT = _pair("DOUBLE_INT", DOUBLE)
LONG_DOUBLE_INT = _pair("LONG_DOUBLE_INT", LONG_DOUBLE)

_C_TYPES = (
    *(C_BOOL, SIGNED_CHAR, SHORT, INT, LONG, LONG_LONG, FLOAT16_T, FLOAT, DOUBLE, LONG_DOUBLE),
    *(UNSIGNED_CHAR, UNSIGNED_SHORT, UNSIGNED, UNSIGNED_LONG, UNSIGNED_LONG_LONG),
    *(C_FLOAT_COMPLEX, C_DOUBLE_COMPLEX, C_LONG_DOUBLE_COMPLEX),
)
_SIZED_TYPES = (INT8_T, INT16_T, INT32_T, INT64_T, UINT8_T, UINT16_T, UINT32_T, UINT64_T)

_typedict_c = {datatype.typechar: datatype for datatype in _C_TYPES}
_typedict_c |= {datatype.typestr: datatype for datatype in _C_TYPES + _SIZED_TYPES}
_typedict = _specs.TYPES_BY_CODE
_typedict |= _typedict_c | {f"Z{code.lower()}": _typedict_c[code] for code in "FDG"}
_typedict |= {"n": COUNT, "p": AINT, "N": UNSIGNED_LONG, "P": UNSIGNED_LONG}
_typedict |= dict.fromkeys(("c", "s", "1s", "S", "S1"), CHAR)
_typedict |= dict.fromkeys(("w", "1w", "U", "U1"), WCHAR)
_typedict |= dict.fromkeys(("M", "M8", "m", "m8"), INT64_T)
for _datatype in _C_TYPES:
    _specs.TYPES_BY_NUMBER[_np.dtype(_datatype.typechar).num] = _datatype._state
