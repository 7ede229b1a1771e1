import tempfile
from collections.abc import Iterator

import pytest


@pytest.fixture(autouse=True)
def private_queue_directory(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="weir-test-", dir="/dev/shm") as directory:
        monkeypatch.setenv("WEIR_DIR", directory)
        yield
