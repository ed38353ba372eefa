"""Tests beside other people's software. `cargo test` runs them, and names the binary in EDGEVAL."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


class Edgeval:
    """The binary, in a scratch folder, with no key or address from the environment."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
        self.env |= {"EDGEVAL_CACHE": str(folder / "cache"), "NO_PROXY": "127.0.0.1"}

    def command(self, line):
        return [os.environ["EDGEVAL"], *map(str, line.split(" ") if isinstance(line, str) else line)]

    def __call__(self, line, code=0, given=""):
        ran = subprocess.run(
            self.command(line), cwd=self.folder, env=self.env, input=given, capture_output=True, text=True
        )
        assert ran.returncode == code, ran.stderr
        return ran

    def json(self, line):
        return json.loads(self(f"{line} --format json").stdout)

    def table(self, *fields):
        return [[row[field] for field in fields] for row in self.json("table")]

    def export(self):
        return [json.loads(line) for line in self("export").stdout.split("\n") if line]

    def write_lines(self, name, lines):
        (self.folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def edgeval(tmp_path):
    return Edgeval(tmp_path)


def spare_port():
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return spare.getsockname()[1]


@contextlib.contextmanager
def listening(command, port, **options):
    """Runs a server until the block ends, which starts once its port is open."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as server:
        try:
            while server.poll() is None:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
