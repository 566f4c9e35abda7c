from numpy cimport NPY_ORDER, dtype, ndarray

cdef extern from "numpy/arrayobject.h":
    enum:
        NPY_HALF
    void *PyDataType_METADATA(void *)
    void *PyDataType_NAMES(void *)
    object PyArray_NewFromDescr(type, dtype, int, void *, void *, void *, int, void *)
    object PyArray_NewLikeArray(ndarray, NPY_ORDER, void *, int)
