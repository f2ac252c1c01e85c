import json
from pathlib import Path

import pytest

from xpca._cli import delimited, main, parquet, source


class Command:
    """Runs `xpca` in this process, in an empty folder."""

    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *self.capsys.readouterr()

    def __call__(self, line):
        status, out, self.warnings = self.run(line)
        assert status == 0, self.warnings
        return out

    def fit(self, content, options=""):
        Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.result(f"in.csv {options}")

    def result(self, options):
        return json.loads(self(f"fit {options} --json"))

    def error(self, line):
        status, out, err = self.run(line)
        assert (bool(status), out, err.count("\n")) == (True, "", 1), err
        return err

    def refusal(self, content, options=""):
        Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.error(f"fit in.csv {options}")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture(params=["many chunks", "one chunk, wide"])
def chunking(request, monkeypatch):
    """Make a small file take the paths of a long one and of a wide one."""
    if "many" in request.param:
        monkeypatch.setattr(source, "BATCH_CELLS", 16)
        monkeypatch.setattr(parquet, "SHORTEST_BATCH", 1)
    if "wide" in request.param:
        monkeypatch.setattr(delimited, "NARROW", 0)
