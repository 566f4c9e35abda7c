"""`python -m mpi4py app.py` runs a program so that an error on one rank ends the job."""

from .run import main

main()
