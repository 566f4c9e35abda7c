from actormpi.api.messaging cimport Messaging as NativeComm
from actormpi.compat.op cimport Reduction
from actormpi.compat.request cimport Pending
from actormpi.compat.specs cimport Span

ctypedef Pending (*Starter)(NativeComm, object, object, object, object)

cdef Pending barrier(NativeComm comm, object send, object receive, object op, object root)
cdef Pending bcast(NativeComm comm, object send, object receive, object op, object root)
cdef Pending gather(NativeComm comm, object send, object receive, object op, object root)
cdef Pending gatherv(NativeComm comm, object send, object receive, object op, object root)
cdef Pending scatter(NativeComm comm, object send, object receive, object op, object root)
cdef Pending scatterv(NativeComm comm, object send, object receive, object op, object root)
cdef Pending allgather(NativeComm comm, object send, object receive, object op, object root)
cdef Pending allgatherv(NativeComm comm, object send, object receive, object op, object root)
cdef Pending alltoall(NativeComm comm, object send, object receive, object op, object root)
cdef Pending alltoallv(NativeComm comm, object send, object receive, object op, object root)
cdef Pending alltoallw(NativeComm comm, object send, object receive, object op, object root)
cdef Pending reduce(NativeComm comm, object send, object receive, object op, object root)
cdef Pending allreduce(NativeComm comm, object send, object receive, object op, object root)
cdef Pending scan(NativeComm comm, object send, object receive, object op, object root)
cdef Pending exscan(NativeComm comm, object send, object receive, object op, object root)
cdef Pending reduce_scatter(NativeComm comm, object send, object receive, object op, object root)
cdef Pending neighbor_allgather(
    NativeComm comm, object send, object receive, object op, object root)
cdef Pending neighbor_alltoall(
    NativeComm comm, object send, object receive, object op, object root)
