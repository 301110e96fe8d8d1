import signal
import subprocess
import sys

import pytest

from clinrel.utils.atomic import open_atomic


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "graph.json"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as file:
        file.write("later")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_a_replaced_file_keeps_its_mode_and_its_symlink(tmp_path):
    path, link = tmp_path / "notes.csv", tmp_path / "link.csv"
    path.touch(0o600)
    link.symlink_to(path)
    with open_atomic(link) as file:
        file.write("a\r\n")
    assert (path.read_bytes(), path.stat().st_mode & 0o777, link.is_symlink()) == (b"a\r\n", 0o600, True)


def test_sigterm_leaves_no_temporary_file(tmp_path):
    script = (
        "import signal; from clinrel.utils.atomic import open_atomic\n"
        "with open_atomic('out.txt') as file:\n"
        "    file.write('patient'); signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []
