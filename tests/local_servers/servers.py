"""The real llama-server and the real Ollama, each with the tiny model."""

import hashlib
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx2

from tests.support import ROOT, TIMEOUT, program, require

MODEL = ROOT / ".ci/tools/model/tiny.gguf"
STRICT_TEMPLATE = Path(__file__).with_name("strict.jinja")
OLLAMA_TEMPLATE = """{{ if .Tools }}<|im_start|>system
Tools: {{ .Tools }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


class LocalServer:
    def __init__(self, port=None):
        require(MODEL.exists(), f"write {MODEL.relative_to(ROOT)} with tests/local_servers/tiny_model.py")
        with socket.create_server(("127.0.0.1", port or 0)) as free:
            self.port = free.getsockname()[1]
        self.url, self._log = f"http://127.0.0.1:{self.port}", tempfile.TemporaryFile()  # noqa: SIM115
        self.http = httpx2.Client(base_url=self.url, timeout=TIMEOUT)

    def _start(self, command, ready, **variables):
        self._process = subprocess.Popen(command, env=os.environ | variables, stdout=self._log, stderr=self._log)
        deadline = time.monotonic() + TIMEOUT
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self.http.get(ready).raise_for_status()
            except httpx2.HTTPError:
                time.sleep(0.05)
        self.stop()
        raise AssertionError(self.log())

    def log(self):
        return os.pread(self._log.fileno(), 1 << 26, 0).decode(errors="replace")

    def stop(self):
        self.http.close()
        self._process.terminate()
        self._process.wait(TIMEOUT)


class LlamaServer(LocalServer):
    def __init__(self, window, port=None):
        super().__init__(port)
        options = f"-c {window} -t 1 -np 1 --no-warmup -fit off --cache-ram 0 --temp 0 --port {self.port}".split()
        command = [program("llama-server"), "-m", MODEL, "--chat-template-file", STRICT_TEMPLATE, *options]
        self._start(command, "/health", LLAMA_SERVER_SLOTS_DEBUG="1")

    def last_prompt(self):
        return self.http.get("/slots").json()[0]["prompt"]


class Ollama(LocalServer):
    """Its model is called `tiny`."""

    def __init__(self, **variables):
        super().__init__()
        host = self.url.removeprefix("http://")
        self._start([program("ollama"), "serve"], "/api/version", OLLAMA_HOST=host, OLLAMA_NO_CLOUD="1", **variables)
        weights = MODEL.read_bytes()
        digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
        self.http.post(f"/api/blobs/{digest}", content=weights).raise_for_status()
        model = {"model": "tiny", "files": {"tiny.gguf": digest}, "template": OLLAMA_TEMPLATE, "stream": False}
        self.http.post(
            "/api/create", json=model | {"parameters": {"num_thread": 1, "temperature": 0}}
        ).raise_for_status()
