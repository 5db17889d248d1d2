"""Starts servers by forking a process that has loaded everything.

A new server spends one to three seconds on imports, the tokenizer and the secret rules. A forked one is still a process
of its own, with its own pipes, environment and exit status, and it runs the same `__main__`.
"""

import functools
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module

MODULES = [
    "ullage_server.config",
    "ullage_server.rpc.process",
    "ullage_server.rpc.lsp.bridge",
    "ullage_server.adapters.durable.dbos_backend",
    "ullage_server.adapters.stores.postgres_store",
    "anthropic.resources",
    "openai.resources.chat",
    "openai.resources.responses",
]
LARGEST_ORDER = 1 << 16


def server_arguments(command):
    """What follows `python -m ullage_server`. None for any other command."""
    words = [word for word in command if word != "-P"]
    return words[3:] if words[:3] == [sys.executable, "-m", "ullage_server"] else None


class ForkServer:
    def __init__(self, environment):
        self._rule_cache = environment["KF_RULE_CACHE_DIR"]
        self._orders, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__], stdin=theirs, stdout=subprocess.DEVNULL, env=environment
            )

    def stop(self):
        self._orders.close()
        self._process.wait()

    def popen(self, command, *, stdin, stdout, stderr, **options):
        """As `subprocess.Popen`, which it calls for whatever a fork would not reproduce."""
        arguments, is_detached = server_arguments(command), options.pop("start_new_session", False)
        if (
            arguments is None
            or (stdin, stdout) != (subprocess.PIPE, subprocess.PIPE)
            or any(options.values())
            or os.environ.get("KF_RULE_CACHE_DIR") != self._rule_cache
            or any(name.startswith("PYTHON") for name in os.environ)
            or not os.path.samefile("/proc/thread-self/ns/net", f"/proc/{self._process.pid}/ns/net")
        ):
            return subprocess.Popen(
                command, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=is_detached, **options
            )
        (their_input, our_input), (our_output, their_output), (news, their_news) = os.pipe(), os.pipe(), os.pipe()
        order = json.dumps([arguments, dict(os.environ), os.getcwd(), is_detached]).encode()
        socket.send_fds(self._orders, [order], [their_input, their_output, stderr.fileno(), their_news])
        for descriptor in their_input, their_output, their_news:
            os.close(descriptor)
        return Forked(command, our_input, our_output, news)


class Forked:
    """The part of `subprocess.Popen` that tests use. The pipe `news` brings the pid, and then the exit status."""

    def __init__(self, command, stdin, stdout, news):
        self.args, self.stdin, self.stdout = command, os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb")
        self._news, self._has_ended = os.fdopen(news), threading.Event()
        self.pid, self.returncode = int(self._news.readline()), None
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        with self._news:
            self.returncode = int(self._news.readline())
        self._has_ended.set()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._has_ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def load():
    import kingfisher_sdk

    gc.disable()
    for name in MODULES:
        import_module(name)
    import_module("ullage_server.adapters.catalogue").catalogue_window("gpt-4o")
    import_module("ullage_server.engine.counting.tokenizer").count_tokens("a", "o200k_base")
    kingfisher_sdk.Rules = functools.cache(kingfisher_sdk.Rules)
    kingfisher_sdk.Rules()
    gc.freeze()


def take_orders():
    """Returns only in a child, with its order. Exits, and ends the children, when the tests hang up."""
    orders, children = socket.socket(fileno=os.dup(0)), {}
    while True:
        for ready in select.select([orders, *children], [], [])[0]:
            if ready is not orders:
                pid, news = children.pop(ready)
                with suppress(BrokenPipeError):
                    os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(news)
                os.close(ready)
                continue
            order, descriptors, *_ = socket.recv_fds(orders, LARGEST_ORDER, 4)
            if not order:
                for pid, _ in children.values():
                    os.kill(pid, signal.SIGKILL)
                os._exit(0)
            *streams, news = descriptors
            if (pid := os.fork()) == 0:
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                for descriptor in [orders.detach(), *descriptors, *children, *(each for _, each in children.values())]:
                    os.close(descriptor)
                return json.loads(order)
            children[os.pidfd_open(pid)] = pid, news
            os.write(news, b"%d\n" % pid)
            for stream in streams:
                os.close(stream)


def serve(arguments, environment, folder, is_detached):
    if is_detached:
        os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module("ullage_server", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    load()
    serve(*take_orders())
