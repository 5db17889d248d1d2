import pytest

from ullage_protocol.textfiles import decode, sniff_encoding


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_each_encoding_is_read_with_or_without_a_mark(encoding, mark):
    data = f"{mark}Grüße 🙂".encode(encoding)
    assert decode(data) == "Grüße 🙂"
    assert sniff_encoding(data) == (encoding, len(mark.encode(encoding)))


@pytest.mark.parametrize("head", [b"", b"a\0", b"a\0bc", b"\0abc", b"\0\0\0\0"])
def test_sniffing_takes_stray_zero_bytes_for_utf_8(head):
    assert sniff_encoding(head) == ("utf-8", 0)
