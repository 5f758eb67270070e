"""`remove_leftovers` deletes what a killed write left behind, and nothing else."""

import subprocess
import sys

from darkpy.files import remove_leftovers, write_atomically

WRITER = """
import sys
from pathlib import Path
from darkpy.files import write_atomically

with write_atomically(Path(sys.argv[1])) as file:
    print("writing", flush=True)
    sys.stdin.read()
"""


def test_a_temporary_file_is_deleted_only_once_its_writer_is_dead(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "a.bin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        remove_leftovers(tmp_path)
        assert len(list(tmp_path.iterdir())) == 1
        writer.kill()
        writer.wait()
    remove_leftovers(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_write_by_the_same_process_is_spared(tmp_path):
    with write_atomically(tmp_path / "a.bin") as file:
        file.write(b"whole")
        remove_leftovers(tmp_path)
    assert (tmp_path / "a.bin").read_bytes() == b"whole"


def test_files_with_similar_names_stay(tmp_path):
    digits = "0123456789abcdef" * 2
    users = {".film.mkv.partial", f"{digits}.partial", f".{digits}0.partial", ".abc.partial"}
    for name in {*users, f".{digits}.partial"}:
        (tmp_path / name).write_text("x")
    remove_leftovers(tmp_path)
    remove_leftovers(tmp_path / "missing")
    assert {path.name for path in tmp_path.iterdir()} == users
