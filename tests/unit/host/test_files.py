import os

import pytest

from jaxci.host.files import atomic_writer, write_atomically
from jaxci.host.logs import MAX_LOG_BYTES, open_text_log


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "list"
    path.write_text("old")

    def write_half():
        with atomic_writer(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("list", "old")]


def test_a_write_keeps_links_and_modes(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(tmp_path / "pipe", "ids")
    assert os.read(reader, 9) == b"ids"
    os.close(reader)


def test_a_flooded_log_keeps_both_ends(tmp_path):
    with open_text_log(tmp_path / "log") as log:
        log.writelines(["start\n", *["x" * 65_536] * 1500, "\nthe error"])
    text = (tmp_path / "log").read_text()
    assert (text[:5], text[-9:]) == ("start", "the error")
    assert "[jaxci left out" in text
    assert len(text) < MAX_LOG_BYTES + 200_000
