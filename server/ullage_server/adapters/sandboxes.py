"""Runs a command tool, without a shell: in bubblewrap, or with no isolation at all."""

import asyncio
import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ullage_protocol import jsontext
from ullage_protocol.agents import ToolCall, ToolOutput
from ullage_protocol.errors import UllageError, Unavailable
from ullage_server.adapters.private_files import make_folder
from ullage_server.engine.messages.loose_json import compact

_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_PATH = "/usr/local/bin:/usr/bin:/bin"


@dataclass(frozen=True)
class NoSandbox:
    """Runs commands unconfined, in the work folder."""

    work_folder: Path
    max_output_bytes: int

    async def check(self) -> None:
        try:
            make_folder(self.work_folder)
        except OSError as error:
            raise Unavailable(f"sandbox error: cannot make {self.work_folder}: {error.strerror}.") from None

    def _wrapped(self, command: list[str], key: str) -> tuple[list[str], dict[str, str]]:
        return command, {**os.environ, "ULLAGE_IDEMPOTENCY_KEY": key}

    async def run(self, command: Sequence[str], call: ToolCall, output: bytearray) -> ToolOutput:
        """The arguments come as JSON on stdin, and fill each word of `command` that is exactly `{name}`."""
        try:
            await self.check()
        except Unavailable as error:
            raise UllageError(error.message) from None
        words = [command[0], *(_filled(word, call) for word in command[1:])]
        return await self._run(words, jsontext.dumps(call.arguments), call.idempotency_key, output)

    async def _run(self, command: list[str], given: bytes, key: str, output: bytearray) -> ToolOutput:
        words, environment = self._wrapped(command, key)
        # Not anyio's processes, which would need a second task to write the input while this one reads.
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *words,
                stdin=pipe,
                stdout=pipe,
                stderr=asyncio.subprocess.STDOUT,
                cwd=self.work_folder,
                env=environment,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise UllageError(f"cannot start {command[0]} ({type(error).__name__})") from None
        assert process.stdin and process.stdout
        try:
            process.stdin.write(given)
            process.stdin.close()
            while len(output) <= self.max_output_bytes:
                if not (chunk := await process.stdout.read(self.max_output_bytes + 1 - len(output))):
                    text, status = output.decode(errors="replace"), await process.wait()
                    return ToolOutput(
                        content=f"{text}\n[exit status {status}]" if status else text, is_error=bool(status)
                    )
                output += chunk
            notice = f"\n[stopped after {self.max_output_bytes:,} bytes of output]"
            return ToolOutput(content=output[:-1].decode(errors="replace") + notice, is_error=True)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                if hasattr(os, "killpg"):
                    os.killpg(process.pid, signal.SIGKILL)
                else:
                    process.kill()


def _filled(word: str, call: ToolCall) -> str:
    if not (word.startswith("{") and word.endswith("}") and word[1:-1].isidentifier()):
        return word
    value = call.arguments.get(word[1:-1])
    text = value if isinstance(value, str) else compact(value)
    if value is None or text.startswith("-"):
        raise UllageError(
            f"{word[1:-1]} is missing, or starts with a dash and would pass for an option", cause="refused"
        )
    return text


@dataclass(frozen=True)
class Bubblewrap(NoSandbox):
    """Shows the system's programs and the work folder, and nothing else."""

    readable: tuple[Path, ...] = ()

    async def check(self) -> None:
        remedy = 'Install bubblewrap, or set `kind = "none"` under [sandbox] to run commands unconfined.'
        if shutil.which("bwrap") is None:
            raise Unavailable(f"sandbox error: bwrap is not on PATH. {remedy}")
        if any(Path.home().resolve().is_relative_to(folder.resolve()) for folder in (self.work_folder, *self.readable)):
            raise Unavailable("sandbox error: a folder under [sandbox] holds the home folder, which must stay hidden.")
        await super().check()
        if (trial := await self._run(["true"], b"", "", bytearray())).is_error:
            raise Unavailable(f"sandbox error: bwrap does not work here: {trial.content[:200]} {remedy}")

    def _wrapped(self, command: list[str], key: str) -> tuple[list[str], dict[str, str]]:
        work = str(self.work_folder)
        words = [
            shutil.which("bwrap") or "bwrap",
            "--unshare-all",
            "--die-with-parent",
            "--new-session",
            "--cap-drop",
            "ALL",
        ]
        for folder in (*_SYSTEM_FOLDERS, *map(str, self.readable)):
            words += ["--ro-bind-try", folder, folder]
        words += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev", "--remount-ro", "/dev"]
        words += ["--bind", work, work]
        for inner in self.readable:
            if inner.is_relative_to(self.work_folder):  # the mount above has covered it
                words += ["--ro-bind-try", str(inner), str(inner)]
        words += ["--remount-ro", "/", "--chdir", work, "--", *command]
        return words, {"PATH": _PATH, "HOME": work, "TMPDIR": work, "LANG": "C.UTF-8", "ULLAGE_IDEMPOTENCY_KEY": key}
