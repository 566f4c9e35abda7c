"""Time actormpi beside mpi4py. Run `python -m benchmarks --help` from the checkout."""
