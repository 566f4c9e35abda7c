"""The public names are a promise, and `help()` explains each of them."""

import inspect

import pytest

import actormpi as mpi
from actormpi.launcher import launch

BUFFERS = "attach_buffer(buffer) detach_buffer() flush_buffer() iflush_buffer()"
# A `+` promises the `i` twin too. Parameters may follow those listed, if they have defaults.
PROMISED = {
    mpi: f"""run(main,*args) run_inprocess(main,n,*args) waitall(requests) waitany(requests)
        waitsome(requests) dims_create(n,ndims) reduce_local(a,b,op,*,out=None) alloc {BUFFERS}
        Op(fn,commute=False,elementwise=False,inplace=False) SUM PROD MIN MAX LAND LOR LXOR BAND
        BOR BXOR MINLOC MAXLOC REPLACE NO_OP ANY_SOURCE ANY_TAG PROC_NULL TAG_UB BUFFER_AUTOMATIC
        BSEND_OVERHEAD MPIError TruncationError CollectiveMismatchError DeadlockError
        RankFailedError RevokedError""",
    mpi.launcher: "launch(main,n,*args,transport='auto',ranks_per_process=1,survive=False)",
    mpi.Session: f"psets comm(pset) {BUFFERS}",
    mpi.Comm: f"""rank size group session failed {BUFFERS}
        +send(data,dest,tag=0) +ssend(data,dest,tag=0) +bsend(data,dest,tag=0)
        +rsend(data,dest,tag=0) +recv(source=ANY_SOURCE,*,tag=ANY_TAG,out=None,status=None)
        +sendrecv(data,dest,*,source=ANY_SOURCE,sendtag=0,recvtag=ANY_TAG,out=None,status=None)
        +probe(source=ANY_SOURCE,*,tag=ANY_TAG) +mprobe(source=ANY_SOURCE,*,tag=ANY_TAG)
        messages(source=ANY_SOURCE,*,tag=ANY_TAG) send_init ssend_init bsend_init recv_init
        +barrier() +bcast(data,root=0,*,out=None) +reduce(data,op=SUM,root=0,*,out=None)
        +allreduce(data,op=SUM,*,out=None) +scan(data,op=SUM,*,out=None)
        +exscan(data,op=SUM,*,out=None) +gather(data,root=0,*,out=None) +allgather(data,*,out=None)
        +scatter(items,root=0,*,out=None) +alltoall(items,*,out=None)
        +reduce_scatter(items,op=SUM,*,out=None) dup(info=None) split(color,key=0) split_shared()
        create(group) free() cart(dims,periods=None) graph(sources,destinations) get_info()
        set_info win_allocate(shape,dtype,info=None) win_create(array,info=None) abort(code=1)
        revoke() shrink() agree(flag)""",
    mpi.CartComm: """dims periods coords rank_of coords_of sub shift(axis,by=1)
        +neighbor_allgather +neighbor_alltoall""",
    mpi.GraphComm: "+neighbor_allgather +neighbor_alltoall",
    mpi.Group: "incl excl union intersection difference translate",
    mpi.Request: "wait(timeout=None) done() result() cancel() status",
    mpi.Persistent: "start()",
    mpi.Message: "recv(out=None)",
    mpi.Status: "source tag count nbytes",
    mpi.MPIError: "error_class rank call",
    mpi.Window: """local shared_query(rank) sync() put(data,target,offset=0)
        get(target,offset=0,count=None,*,out=None) accumulate(data,target,offset=0,op=SUM)
        get_accumulate(data,target,offset=0,op=SUM) fetch_and_op(data,target,offset=0,op=SUM)
        compare_and_swap(value,compare,target,offset=0) fence() lock(target,exclusive=True)
        lock_all() access(group) expose(group) flush(target=None) flush_local(target=None) free()
        get_info() set_info""",
}
PUBLIC = [launch, *(getattr(mpi, name) for name in mpi.__all__)]


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in listed if each.name != "self"]


@pytest.mark.parametrize("owner", PROMISED, ids=lambda owner: owner.__name__)
def test_each_promised_name_exists_with_its_parameters(owner):
    for promise in PROMISED[owner].split():
        name, opened, listed = promise.lstrip("+").rstrip(")").partition("(")
        for twin in (name, f"i{name}") if promise[0] == "+" else (name,):
            found = getattr(owner, twin)
            if opened:
                wanted = parameters(eval(f"lambda {listed}: None", dict(vars(mpi))))
                assert parameters(found)[: len(wanted)] == wanted, twin
                extra = parameters(found)[len(wanted) :]
                assert all(default is not inspect.Parameter.empty for *_, default in extra), twin


def test_each_function_and_method_has_a_docstring_and_a_signature():
    classes = [kind for kind in PUBLIC if isinstance(kind, type)]
    methods = [
        member
        for kind in classes
        for base in kind.__mro__
        for name, member in vars(base).items()
        if base.__module__.startswith("actormpi") and name[0] != "_"
    ]
    functions = [
        thing for thing in PUBLIC + methods if callable(thing) and hasattr(thing, "__name__")
    ]
    assert len(functions) > 100
    assert [thing.__qualname__ for thing in functions if not thing.__doc__] == []
    for function in [*filter(inspect.isroutine, functions), mpi.Group, mpi.Op, mpi.Status]:
        kinds = [kind for _, kind, _ in parameters(function)]
        assert inspect.Parameter.VAR_KEYWORD not in kinds or function is mpi.Executor.submit
