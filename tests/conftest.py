import os
import shutil
import sys
from pathlib import Path

import pytest

from hwnas.cli import main

if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when first imported, which PyG may do


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data_root():
    if not os.environ.get("HWNAS_DATA"):
        pytest.skip("set HWNAS_DATA to the folder of real datasets")
    return Path(os.environ["HWNAS_DATA"])


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["hwnas", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr(
        "hwnas.runs.attempts.EPOCHS_AND_PATIENCE", dict.fromkeys(("node", "graph", "link"), (12, 4))
    )
