"""Feed bytes to the parsers, and check that each takes them or refuses them cleanly.

`python tests/robustness/parsers.py TARGET RUNS` mutates valid input with a fixed seed; `fuzz.py`
lets atheris guide the same targets. Import this only into a process of its own: it disarms
`pickle.loads`, because a pickle from a peer is trusted and may run anything.
"""

import asyncio
import contextlib
import ctypes
import mmap
import os
import pickle
import random
import re
import socket
import struct
import sys
import warnings
from itertools import takewhile

import numpy as np
import zmq

import actormpi as mpi

OWN_PICKLES = set()
_loads = pickle.loads


def load_only_own(data, **options):
    if bytes(data) not in OWN_PICKLES:
        raise pickle.UnpicklingError("not a pickle that this process made")
    return _loads(data, **options)


pickle.loads = load_only_own

from actormpi.base import codec  # noqa: E402
from actormpi.base.errors import ProtocolError  # noqa: E402
from actormpi.base.frame import read_frame  # noqa: E402
from actormpi.launcher.hosts import parse_hostfile, place  # noqa: E402
from actormpi.runtime.joining import current_rank  # noqa: E402
from actormpi.runtime.rank import Process  # noqa: E402
from actormpi.transport import zmq_link  # noqa: E402
from actormpi.transport.link import Link  # noqa: E402
from actormpi.transport.sealing import Cipher  # noqa: E402
from actormpi.transport.tcp_records import RecordReader, Scratch  # noqa: E402

ROOM = 1 << 16
ALWAYS_READABLE = os.eventfd(1)
SINK = zmq.Context().socket(zmq.PUB)  # With no subscriber, it drops all that it is sent.
LOOP = asyncio.new_event_loop()
# A control message that decodes, and then upsets its handler, is reported and blames nobody.
warnings.simplefilter("ignore", mpi.MPIWarning)


def fenced():
    """Return `ROOM` bytes between two pages that fault when touched."""
    memory = np.frombuffer(mmap.mmap(-1, 3 * ROOM), np.uint8)
    for start in (0, 2 * ROOM):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ROOM, 0) == 0
    return memory[ROOM : 2 * ROOM]


INPUT, OUTPUTS = fenced(), [fenced() for _ in range(4)]


def at_the_fence(data):
    INPUT[ROOM - len(data) :] = np.frombuffer(data, np.uint8)
    return INPUT.ctypes.data + ROOM - len(data)


def pieces_of(data):
    """Split input into pieces, each behind a length of two bytes."""
    while len(data) >= 2:
        end = 2 + int.from_bytes(data[:2], "little")
        yield data[2:end]
        data = data[end:]


def joined(pieces):
    return b"".join(len(piece).to_bytes(2, "little") + piece for piece in pieces)


class Recorder(Link):
    """A link on which messages of a few bytes already take every protocol."""

    def __init__(self, engine, ranks):
        super().__init__(engine, ranks)
        self.whole_limit, self.eager_limit, self.chunk_limit = 48, 96, 64
        self.written = []

    def put(self, frame):
        room = np.zeros(frame.head_size() + frame.body_size(), np.uint8)
        frame.write(room.ctypes.data)
        self.written.append(room.tobytes())
        return True


def start_work(comm):
    """Leave a rank with every kind of thing to wait for. Its `out` arrays end at a fence."""
    peer, outs = 1 - comm.rank, [memory[-160:] for memory in OUTPUTS]
    outs = [outs[0], outs[1].view("f8").reshape(4, 5), outs[2][::-2], outs[3].view("i8")]
    requests = [comm.irecv(peer, tag=tag, out=out) for tag, out in enumerate(outs[:3])]
    requests += [comm.irecv(tag=3), comm.iallreduce(np.ones(20, "i8"), out=outs[3])]
    values = [np.ones(160, "u1"), np.ones((4, 5)), np.ones(80, "u1"), {"a": [1]}, b"x" * 70]
    values += [np.float32(1), np.ones(3, ">f4"), (np.ones(2),), np.ones((20, 2))]
    requests += [comm.isend(value, peer, tag) for tag, value in enumerate(values)]
    requests += [comm.issend(value, peer, 9) for value in values[2:4]]
    requests += [comm.ibcast(np.ones(30) if comm.rank else None, 1), comm.ibarrier()]
    requests[-3].cancel()
    return requests


def check_outcome(request):
    """A request may fail, if its error says where."""
    try:
        if request.done():
            request.result()
    except (mpi.MPIError, asyncio.CancelledError):
        pass
    except Exception as error:
        assert "rank 0 cannot" in str(getattr(error, "__notes__", ""))


class Abandon(Exception):
    """Leaves a session without waiting for its peer."""


def with_a_peer(make_link, feed, rank=0):
    """Run a rank whose peer is `feed(engine, link)`. Only that peer may be blamed for anything."""
    process = Process(2, range(rank, rank + 1))
    node = process.node
    node.add_link(link := make_link(node.engine, range(1 - rank, 2 - rank)))

    async def main():
        current_rank.set(process.ranks[0])
        async with mpi.Session() as session:
            comm = session.world
            requests = start_work(comm)
            feed(node.engine, link)
            while comm.rank == 0:
                try:
                    message = comm.improbe()
                except mpi.MPIError:
                    break
                if message is None:
                    break
                requests.append(message.irecv())
            node.tick()
            for request in requests:
                check_outcome(request)
            assert not link.dead or "malformed" in node.lost[1 - rank]
            with contextlib.suppress(mpi.RevokedError):
                assert await comm.sendrecv("alive", rank, source=rank, sendtag=77, recvtag=77)
            raise Abandon

    with contextlib.suppress(Abandon):
        LOOP.run_until_complete(main())
    assert not any(memory[-4096:-160].any() for memory in OUTPUTS), "a write missed its array"
    return link


def take_frames(pieces):
    def feed(engine, link):
        for piece in pieces:
            try:
                frame = read_frame(at_the_fence(piece), len(piece))
            except ProtocolError as error:
                engine.lose(link, f"it sent a malformed frame: {error}")
            if link.dead:
                return
            engine.receive(link, frame)
            while engine.advance():
                pass

    return feed


def frames(data):
    with_a_peer(Recorder, take_frames(pieces_of(data)))


def conversation():
    """Return what a real rank 1 says to rank 0."""
    said = []
    for _ in range(3):
        heard = with_a_peer(Recorder, take_frames(said)).written[:-1]
        said = with_a_peer(Recorder, take_frames(heard), rank=1).written
        farewell = said.pop()
    return [*said, farewell]


def frame_seeds():
    said = conversation()
    return [joined(said), joined(said[:-1]), *(joined([frame]) for frame in said)]


class Part(bytes):
    def get(self, option):
        return -1


class Quiet:
    """Stands in for a ZeroMQ socket, and for the monitor of its connections."""

    def __init__(self, *arguments):
        self.ending, self.parts = {}, []
        self.listener = self.sockets = self.job = self

    def __getattr__(self, name):
        return lambda *arguments, **options: self

    def dial(self, peer):
        return SINK

    def fileno(self):
        return ALWAYS_READABLE

    def get(self, option):
        return len(self.parts) > 0

    def recv(self, *options):
        return Part(self.parts.pop(0))

    def recv_into(self, buffer, *arguments, **options):
        part = self.parts.pop(0)
        buffer[: len(part)] = np.frombuffer(part, np.uint8)
        return len(part)


def batches(data):
    """The same frames as ZeroMQ carries them: several to a message, behind a prefix."""
    listener, zmq_link.PeerMonitor = Quiet(), Quiet

    def make_link(engine, ranks):
        return zmq_link.ZmqReceiver(engine, 0, listener).add(ranks, None)

    def feed(engine, link):
        listener.parts += pieces_of(data)
        while engine.advance():
            pass

    with_a_peer(make_link, feed)


def batch_seeds():
    said = [frame.ljust(-(-len(frame) // 16) * 16, b"\0") for frame in conversation()]
    first = [struct.pack("4Q", 1, 1, 0, 0), b""]
    seeds = [joined([*first, struct.pack("4Q", 1, 4, 0, 0) + b"".join(said[:n])]) for n in (1, -1)]
    parts, position = first, 0
    for frame in said:
        prefix = struct.pack("4Q", 1, 2 * (frame[4] == 1), position, 0)
        parts = parts + ([prefix + frame[:48], frame[48:]] if frame[4] == 1 else [prefix + frame])
        position += len(frame)
    return [*seeds, joined(parts)]


def stream(data, cipher=None):
    """The same frames as a direct stream carries them. The first byte says how it is cut up."""

    def feed(engine, link):
        ours, theirs = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        reader, step = RecordReader(ours.fileno(), link, cipher, Scratch()), sum(data[:1]) + 20
        with ours, theirs:
            try:
                for start in range(1, len(data), step):
                    theirs.sendall(data[start : start + step])
                    while not link.dead and reader.read():
                        while not link.dead and (reader.deliver() or engine.advance()):
                            pass
            except ProtocolError as error:
                engine.reject(link, str(error))
        delivered.append(engine.frames)

    delivered = []
    with_a_peer(Recorder, feed)
    return delivered[0]


def stream_seeds(seal=lambda lengths, text: text):
    records = []
    for frame in conversation():
        head, body = (frame[:48], frame[48:]) if frame[4] == 1 else (frame, b"")
        head = head.ljust(-(-len(head) // 16) * 16, b"\0")
        lengths = struct.pack("2Q", len(head), len(body))
        records.append(lengths + seal(lengths, head) + (body and seal(lengths, body)))
    return [bytes([step]) + b"".join(records[:end]) for step, end in [(255, None), (3, -1)]]


SEALED = []


def sealed_stream(data):
    """No more is delivered than from the part that is as it was sealed."""
    same = takewhile(lambda pair: pair[0] == pair[1], zip(data[1:], SEALED[0][1:], strict=False))
    intact = data[: 1 + len(list(same))]
    assert stream(data, Cipher(bytes(32))) == stream(intact, Cipher(bytes(32)))


def sealed_stream_seeds():
    cipher = Cipher(bytes(32))

    def seal(lengths, text):
        cipher.seal(lengths, text, sealed := bytearray(len(text) + 16))
        return bytes(sealed)

    SEALED[:] = stream_seeds(seal)
    return SEALED


DTYPES = [*map(np.dtype, ["u1", "f8", ">f4", "O", "V0", "M8[s]", "i2,f4", "(2,)i4", "O,i4"]), None]


def descriptors(data):
    """A form, a size and a descriptor give room of exactly that size, or an error."""
    form, nbytes, choice = struct.unpack("<BHB", data[:4].ljust(4, b"\0"))
    meta = data[4:]
    OWN_PICKLES.clear()
    if form == 63:  # Its descriptor is a pickle.
        shape = struct.unpack(f"{len(meta) // 8}q", meta[: len(meta) & ~7])
        OWN_PICKLES.add(meta := pickle.dumps((DTYPES[choice % 10], shape, choice > 127)))
    out = OUTPUTS[0][-240:].view(DTYPES[choice % 3])
    for prepare in (
        lambda: codec.allocate(form, meta, nbytes),
        lambda: codec.aim(form, meta, nbytes, out),
        lambda: codec.aim(form, meta, nbytes, out[::-2]),
        lambda: codec.aim(form, meta, nbytes, out.reshape(2, -1)),
    ):
        try:
            payload = prepare()
        except (mpi.MPIError, ValueError):
            continue
        if payload is not None:
            assert payload.nbytes == nbytes
            payload.write(0, at_the_fence(meta[:nbytes].ljust(nbytes, b"\1")), nbytes)
            with contextlib.suppress(ProtocolError, ValueError, pickle.UnpicklingError):
                value = codec.decode(payload)
                assert not (isinstance(value, np.ndarray) and value.dtype.hasobject)
    assert not OUTPUTS[0][-4096:-240].any(), "a write missed its array"


def descriptor_seeds():
    cases = [(12, 24, 1), (44, 240, 1, 2, 15), (63, 24, 2, 3, 2), (63, 240, 131, 2, 15), (76, 8, 0)]
    cases += [(96, 2, 0, 0x0191), (97, 90, 0, 16, 32), (98, 5, 0), (127, 5, 0), (63, 16, 3, 2)]
    return [struct.pack(f"<BHB{len(case) - 3}q", *case) for case in cases]


def hostfiles(data):
    try:
        slots = parse_hostfile(data.decode(errors="replace"))
    except mpi.ArgumentError as error:
        assert str(error).startswith("hostfile") and len(str(error)) < 1000
        return
    for host, count in slots.items():
        assert count > 0 and re.fullmatch(
            r"(\w[\w.-]*@)?[\w:][\w.:%-]*( port \d+)?", host, re.ASCII
        )
    for size in (1, 7, 100):
        assert [rank for ranks in place(size, slots).values() for rank in ranks] == [*range(size)]


def hostfile_seeds():
    return [b"a slots=4 max_slots=8 # x\r\n\n\tb:2 port=9\n", b"u@[fe80::1%e]:3\n::1 user=me cpu=1"]


TARGETS = {
    "frames": (frames, frame_seeds),
    "batches": (batches, batch_seeds),
    "stream": (stream, stream_seeds),
    "sealed_stream": (sealed_stream, sealed_stream_seeds),
    "descriptors": (descriptors, descriptor_seeds),
    "hostfiles": (hostfiles, hostfile_seeds),
}


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice((0, 1, 1, 2, 5))):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        piece = chance.choice(
            [chance.randbytes(1), bytes([chance.randrange(10)]), b"\xff" * 8, data[other:][:8]]
        )
        data[at : at + (len(piece) if chance.random() < 0.9 else 3)] = piece
    return bytes(data)


if __name__ == "__main__":
    (target, make_seeds), chance = TARGETS[sys.argv[1]], random.Random(0)
    seeds = make_seeds()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "actormpi failed on")  # Never for valid input.
        for seed in seeds:
            target(seed)
    for _ in range(int(sys.argv[2])):
        data = mutated(chance.choice(seeds[: chance.choice((2, None))]), chance)
        try:
            target(data)
        except BaseException as error:
            error.add_note(f"The input is {data.hex()}.")
            raise
    print(sys.argv[2], "inputs")
