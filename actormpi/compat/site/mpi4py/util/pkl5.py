"""Communicators that send an object's large arrays uncopied, and of any size. Here all do."""

from actormpi import MPI
from actormpi.MPI import ANY_SOURCE, ANY_TAG, PROC_NULL, ROOT, Message, Pickle, Request, Status

__all__ = ["ANY_SOURCE", "ANY_TAG", "PROC_NULL", "ROOT", "Message", "Pickle", "Request", "Status"]
__all__ += ["Comm", "Intercomm", "Intracomm", "pickle"]

pickle = MPI.pickle


class Comm(MPI.Comm):
    pass


class Intracomm(Comm, MPI.Intracomm):
    pass


class Intercomm(Comm, MPI.Intercomm):
    pass
