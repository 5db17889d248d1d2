from hypothesis import given
from hypothesis import strategies as st

from ullage_protocol.errors import TooLarge
from ullage_protocol.framing import Framer, frame


def feed(data, size, **options):
    framer = Framer(**options)
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    return [item for chunk in [*chunks, b""] for item in framer.feed(chunk)]


@given(st.lists(st.integers(0, 300), max_size=5), st.booleans(), st.integers(1, 64))
def test_any_chunking_gives_the_same_bodies(sizes, headers, chunk):
    bodies = [b'{"a":"%b"}' % (b"x" * size) for size in sizes]
    received = feed(b"".join(frame(body, headers=headers) for body in bodies), chunk)
    assert [body.strip() for body in received] == bodies


@given(st.booleans(), st.integers(1, 200))
def test_an_oversized_message_costs_one_error_and_nothing_else(headers, chunk):
    data = frame(b'{"a":"%b"}' % (b"x" * 100), headers=headers) + frame(b"{}", headers=headers)
    error, body = feed(data, chunk, limit=50)
    assert isinstance(error, TooLarge)
    assert body.strip() == b"{}"


PIECES = [
    b"Content-Length: ",
    b"content-length:",
    b"2",
    b"99",
    b"-1",
    b"\r\n",
    b"\n",
    b"{}",
    b"[",
    b"\xff",
    b"x" * 9000,
]


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.integers(1, 5000))
def test_the_stream_recovers_from_garbage(garbage, chunk):
    good = frame(b'{"ok":1}', headers=True)
    received = feed(good + b"".join(garbage) + good * 400, chunk, limit=5000)
    assert received[0] == received[-1] == b'{"ok":1}'
