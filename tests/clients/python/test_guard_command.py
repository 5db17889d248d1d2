import json
import random
import string

import pytest

from tests.clients.python.support import complaint, output, ullage

# Made up, and built here so that scanners pass over this file.
SECRET = "ghp_" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=36))
PRIVATE = f"é one\r\ntwo\r\ntoken = {SECRET}\r\nno newline at the end"

pytestmark = pytest.mark.usefixtures("warm_daemon")


def test_clean_text_passes_in_silence():
    assert output("guard", input="Nothing to see.\n") == ""
    assert output("guard", "--redact", input="Nothing to see.") == "Nothing to see."


def test_findings_give_the_place_and_never_the_secret(tmp_path):
    (tmp_path / "clean.txt").write_text("Nothing to see.")
    (tmp_path / "keys.txt").write_bytes(PRIVATE.encode())
    done = ullage("guard", "keys.txt", "--guard", "secrets", "clean.txt", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stdout.startswith("keys.txt:3: tripwire secrets/")
    assert SECRET not in done.stdout + done.stderr

    done = ullage("guard", "absent.txt", "keys.txt", cwd=tmp_path)
    assert (done.returncode, "absent.txt" in done.stderr, "keys.txt:3" in done.stdout) == (2, True, True)


def test_redaction_is_a_filter_that_keeps_encoding_and_line_ends():
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        done = ullage("guard", "--redact", input=PRIVATE.encode(encoding))
        before, after = PRIVATE.split(SECRET)
        assert done.stdout.startswith(before.encode(encoding))
        assert done.stdout.decode(encoding).endswith(after)
        assert SECRET not in done.stdout.decode(encoding)
        assert (done.returncode, done.stderr.startswith(b"stdin:3: tripwire secrets/")) == (1, True)


def test_redaction_keeps_a_big_endian_file_big_endian():
    for encoding in ("utf-16-be", "utf-32-be"):
        text = "\ufeffNothing to see.".encode(encoding)
        assert ullage("guard", "--redact", input=text).stdout == text


def test_json_and_call_have_the_same_result_and_status():
    guard = ullage("guard", "--json", "--direction", "toolResult", input=PRIVATE.encode())
    call = ullage("call", "guard/check", "-", input=json.dumps({"text": PRIVATE, "direction": "toolResult"}).encode())
    assert json.loads(guard.stdout)["findings"]
    assert (guard.returncode, guard.stdout) == (call.returncode, call.stdout)


def test_unknown_names_are_bad_usage():
    assert "nosuch" in complaint("guard", "--guard", "nosuch", input="text")
    assert "toolResult" in complaint("guard", "--direction", "sideways", input="text")
