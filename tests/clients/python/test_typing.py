import re
import subprocess
import sys

from pydantic.alias_generators import to_snake

from ullage_client import AsyncClient, Client
from ullage_protocol.methods import METHODS

PROGRAM = """\
from typing import assert_type

from ullage_client import AsyncClient, Client
from ullage_protocol.sessions import Appended, SessionList


async def use(client: Client, async_client: AsyncClient) -> None:
    assert_type(client.session_append(session_id="demo", messages=[]), Appended)
    assert_type(await async_client.session_list(), SessionList)
    assert_type(client.context_snapshot(path="log.jsonl", context_window=1000).used_tokens, int)
    client.session_append(session_id=1, messages=[])  # arg-type
    client.session_append(session_id="demo")  # call-arg
    await async_client.session_list(sesion_id="demo")  # call-arg
    await async_client.guard_check(text="", direction="sideways")  # arg-type
    async_client.session_list()  # unused-coroutine
    client.session_lisst()  # attr-defined
"""


def test_every_method_of_the_table_has_an_attribute():
    for client in (Client, AsyncClient):
        for name, method in METHODS.items():
            assert getattr(client, to_snake(name.replace("/", "_"))).method is method


def test_mypy_checks_arguments_and_results(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = re.findall(r"^program.py:(\d+): error: .*\[(.+)\]$", printed, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(str(number), line.partition("# ")[2]) for number, line in lines if "# " in line], printed
