# numpy's own declarations leave `types` out in some releases.
from numpy cimport PyUFuncGenericFunction

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct Loops "PyUFuncObject":
        int ntypes
        const char *types
        PyUFuncGenericFunction *functions
        void **data
