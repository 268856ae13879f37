import hashlib
import json
from pathlib import Path

import pytest

from harness import InputError
from harness.utils.managed_directory import ManagedDirectory

CONTENT = b"old\r\n"
RELEASED_MANIFESTS = {
    "report": lambda names: {name: [hashlib.sha256(CONTENT).hexdigest()] for name in names},
    "site": lambda names: [[name, hashlib.sha256(b"old\n").hexdigest()[:16]] for name in names],
}


@pytest.mark.parametrize("writer", RELEASED_MANIFESTS)
def test_directories_of_the_released_version_are_recognized(writer):
    names = ["replaced", "a/b/stale", "edited", "../outside"]
    Path("out/a/b").mkdir(parents=True)
    for name in names:
        Path("out", name).write_bytes(b"user" if name == "edited" else CONTENT)
    Path("out/manifest").write_text(json.dumps(RELEASED_MANIFESTS[writer](names)))
    directory = ManagedDirectory(Path("out"), "manifest", "--out")
    with pytest.raises(InputError, match="edited.*--out"):
        directory.replace_files({"replaced": b"new", "edited": b"new"})
    assert Path("out/replaced").read_bytes() == CONTENT
    directory.replace_files({"replaced": b"new"})
    assert {path.name for path in Path("out").iterdir()} == {"manifest", "replaced", "edited"}
    assert Path("out/replaced").read_bytes() == b"new" and Path("outside").exists()
