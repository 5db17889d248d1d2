"""Runs a program as if ullage were not between it and the shell."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")


def run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Gives the exit status as a shell would: 128 plus the signal's number, for a program that was killed."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal has sent Ctrl-C to the child too, and many agents quit on a second one.
        elif signal.Signals(number).name not in _FROM_KEYBOARD or not _has_keyboard():
            child.send_signal(number)

    for name in _PASSED_ON:
        # The child inherits a signal that is ignored, as under nohup, only if it stays so.
        if hasattr(signal, name) and signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(signal.Signals[name], pass_on)
    child = subprocess.Popen(command, env=environment, close_fds=False)  # Left open for the shell's `<(…)`.
    for number in early:
        child.send_signal(number)
    status = _wait(child)
    return 128 - status if status < 0 else status


def _wait(child: subprocess.Popen[bytes]) -> int:
    if sys.platform == "win32":
        return child.wait()
    while True:
        try:
            _, status = os.waitpid(child.pid, os.WUNTRACED)
        except ChildProcessError:  # `send_signal` found that it had ended, and kept its status.
            return child.wait()
        if not os.WIFSTOPPED(status):
            child.returncode = os.waitstatus_to_exitcode(status)
            return child.returncode
        # A full-screen program reads Ctrl-Z and stops itself. The shell gets the terminal back only if we stop too.
        if _has_keyboard():
            signal.raise_signal(signal.SIGTSTP)
            child.send_signal(signal.SIGCONT)


def _has_keyboard() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
