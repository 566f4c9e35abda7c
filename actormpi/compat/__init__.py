"""mpi4py's interface, on the blocking API. It has no protocol of its own.

`actormpi.MPI` gathers the public names. `site/` holds the package that `import mpi4py` finds
under `--mpi4py`; it is on no path otherwise, so the real package is never hidden by accident.
"""
