from actormpi.base.arrays cimport array_ndim, copy_elements
