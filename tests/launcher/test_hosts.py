"""Host lists, hostfiles and the placing of ranks."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actormpi.base.errors import ArgumentError
from actormpi.launcher.hosts import (
    first_host_address,
    is_local,
    parse_hostfile,
    parse_hosts,
    place,
    read_hostfile,
    ssh_destination,
)


@pytest.mark.parametrize(
    "content",
    [
        b"a slots=2\nb slots=1\n",
        b"a:2\nb:1",
        b"a\nb\nA\n",
        b"# cluster\r\n\r\n  a\tslots = 2  # big\r\nb \r\n",
        b"\xef\xbb\xbfa : 2\rb\r",
        b"a SLOTS=2 max_slots=8\nb max-slots=1\nc slots=0\n",
        b"a:2 ifhn=10.0.0.1\nb cpu=1 # caf\xe9\n",
    ],
)
def test_hostfiles_are_read_as_people_type_them(content, tmp_path):
    (tmp_path / "hosts").write_bytes(content)
    assert list(read_hostfile(str(tmp_path / "hosts")).items()) == [("a", 2), ("b", 1)]


@pytest.mark.parametrize(
    "line",
    ["b slots=many", "b:-1", "b:", "b 4", "b c", "-oX=y", "b;c", "b:2 slots=3", "b slot=2", "=",
     "b slots=4 max_slots=2", "b:" + "9" * 5000, "b user=-x", "[.80]",
     "b port=0", "b port=-oX", "b port=65536", "[1.2.3]:2", "1:2:3"],
)  # fmt: skip
def test_a_bad_line_is_named(line):
    with pytest.raises(ArgumentError, match=r"hosts\.txt, line 3: "):
        parse_hostfile(f"a\n\n{line}\nc\n", "hosts.txt")


def test_a_hostfile_that_is_missing_empty_or_endless_is_refused(tmp_path):
    with pytest.raises(ArgumentError, match="No such file"):
        read_hostfile(str(tmp_path / "absent"))
    with pytest.raises(ArgumentError, match="names no host"):
        parse_hostfile("# nothing\n")
    with pytest.raises(ArgumentError, match="larger than"):
        read_hostfile("/dev/zero")


def test_host_lists_take_users_addresses_and_repeats():
    assert parse_hosts(["me@a:4, 10.0.0.2,[fd00::1]:2", "fd00::1,b user=You,"]) == {
        "me@a": 4,
        "10.0.0.2": 1,
        "fd00::1": 3,
        "You@b": 1,
    }


def test_ssh_gets_a_name_as_it_was_typed_and_the_hostfiles_port():
    hosts = parse_hostfile("GpuBox:2\ngpubox\nb slots=2 port=2222\nb Port = 23 user=me")
    assert [(ssh_destination(host), slots) for host, slots in hosts.items()] == [
        (["--", "GpuBox"], 3),
        (["-p", "2222", "--", "b"], 2),
        (["-p", "23", "--", "me@b"], 1),
    ]


def test_this_machine_is_known_by_its_short_and_its_full_name(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "head")
    monkeypatch.setattr("socket.getfqdn", lambda: "head.example.org")
    assert all(map(is_local, ["HEAD", "Head.example.org", "LocalHost"]))
    assert not any(map(is_local, ["head.elsewhere.org", "me@head", "localhost port 2222"]))


@pytest.mark.parametrize(
    ("routes", "address"),
    [
        ({"a": "10.0.0.9 1 10.0.0.1 22", "b": "10.0.0.9 1 10.0.0.2 22"}, "10.0.0.1"),
        ({"localhost": "10.7.7.7 1 10.8.8.8 22", "b": "10.0.0.9 1 10.0.0.2 22"}, "10.0.0.9"),
        ({"alias": "127.0.0.1 1 127.0.1.1 22", "b": "10.0.0.9 1 10.0.0.2 22"}, "10.0.0.9"),
        ({"me@a port 23": "", "b": ""}, "a"),
    ],
)
def test_the_first_host_is_given_an_address_that_the_others_can_reach(routes, address):
    assert first_host_address({host: text.split() for host, text in routes.items()}) == address


def test_slots_fill_in_order_and_a_surplus_is_shared():
    assert place(5, {"a": 4, "b": 4, "c": 4}) == {"a": range(4), "b": range(4, 5)}
    assert place(9, {"a": 1, "b": 2}) == {"a": range(3), "b": range(3, 9)}


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 200), st.lists(st.integers(1, 20), min_size=1, max_size=8))
def test_every_rank_is_placed_once_and_in_order(size, slots):
    placed = place(size, {f"h{index}": count for index, count in enumerate(slots)})
    assert [rank for ranks in placed.values() for rank in ranks] == list(range(size))
