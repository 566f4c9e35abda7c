"""Records arrive as they were written however they are cut up, and sealed ones only so."""

import ctypes
import socket
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actormpi.base.errors import ProtocolError
from actormpi.base.frame import new_frame
from actormpi.transport.link import Hub, Link
from actormpi.transport.sealing import Cipher
from actormpi.transport.tcp_records import RecordReader, RecordWriter, Scratch

KEY = bytes(range(32))
EAGER, DATA = 0, 1


class Collector(Hub):
    def __init__(self):
        self.bodies = {}

    def receive(self, link, frame):
        body = self.bodies.setdefault(frame.ticket, bytearray())
        assert frame.tag == len(body)
        body += ctypes.string_at(frame.body, frame.nbytes)
        return 0


def written(bodies, cipher):
    """Return the bytes of one record for each body. Those of more than 100 bytes go as DATA."""
    ours, theirs = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 20_000)
    writer, records = RecordWriter(ours.fileno(), cipher, Scratch()), []
    with ours, theirs:
        for ticket, body in enumerate(bodies):
            frame = new_frame(DATA if len(body) > 100 else EAGER, 1, 0)
            array = np.frombuffer(body, np.uint8)
            frame.ticket, frame.nbytes, frame.body = ticket, len(body), array.ctypes.data
            assert writer.write_chunk(frame) if frame.kind == DATA else writer.add(frame)
            writer.flush()
            records.append(b"")
            with suppress(BlockingIOError):
                while True:
                    records[-1] += theirs.recv(1 << 20)
                    writer.resume()
    return records


def delivered(stream, cipher, step=50_000):
    """Return the bodies that `stream` gives when it comes `step` bytes at a time, and any error."""
    ours, theirs = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    hub, error = Collector(), None
    reader = RecordReader(ours.fileno(), Link(hub, range(1, 2)), cipher, Scratch())
    with ours, theirs:
        try:
            for start in range(0, len(stream), step):
                theirs.sendall(stream[start : start + step])
                while reader.read():
                    while reader.deliver():
                        pass
        except ProtocolError as caught:
            error = caught
    return list(hub.bodies.values()), error


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.integers(0, 200) | st.integers(60_000, 188 << 10), max_size=8),
    st.integers(500, 100_000),
    st.booleans(),
)
def test_bodies_arrive_whole_however_the_stream_is_cut_up(sizes, step, sealed):
    bodies = [np.random.default_rng(size).bytes(size) for size in sizes]
    stream = b"".join(written(bodies, Cipher(KEY) if sealed else None))
    assert delivered(stream, Cipher(KEY) if sealed else None, step) == (bodies, None)


BODIES = [b"first", b"a secret " * 20, b"last"]


def test_a_sealed_record_shows_nothing_of_its_content():
    assert b"secret" in b"".join(written(BODIES, None))
    assert b"secret" not in b"".join(written(BODIES, Cipher(KEY)))
    assert len(set(written([b"same"] * 3, Cipher(KEY)))) == 3


def test_a_record_with_any_byte_altered_or_cut_short_is_not_delivered():
    first, second, last = written(BODIES, Cipher(KEY))
    for at in range(len(second)):
        altered = second[:at] + bytes([second[at] ^ 0x10]) + second[at + 1 :]
        # The padding stands for later traffic, for which a longer length would wait.
        bodies, error = delivered(first + altered + last + bytes(5000), Cipher(KEY))
        assert bodies == BODIES[:1] and error
        assert delivered(first + second[:at], Cipher(KEY)) == (BODIES[:1], None)


@pytest.mark.parametrize("order", [(0, 0), (0, 2, 1), (0, 2)])
def test_a_record_that_is_replayed_reordered_or_left_out_ends_the_stream(order):
    records = written(BODIES, Cipher(KEY))
    bodies, error = delivered(b"".join(records[index] for index in order), Cipher(KEY))
    assert bodies == BODIES[:1] and "altered, replayed or reordered" in str(error)


def test_both_ends_change_the_key_at_the_same_record():
    def worn():
        cipher = Cipher(KEY)
        cipher.bytes_left = 1
        return cipher

    stream = b"".join(written(BODIES, worn()))
    assert delivered(stream, worn()) == (BODIES, None)
    bodies, error = delivered(stream, Cipher(KEY))
    assert bodies == BODIES[:1] and error


def test_a_text_that_does_not_verify_is_wiped():
    sealed, text = bytearray(4 + 16), bytearray(b"????")
    Cipher(KEY).seal(b"lengths", b"text", sealed)
    with pytest.raises(ProtocolError):
        Cipher(KEY).open(b"other lengths", sealed, text)
    assert text == bytes(4)
