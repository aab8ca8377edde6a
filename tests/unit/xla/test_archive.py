import hashlib
import io
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from jaxci.errors import RemoteError
from jaxci.xla.archive import archive_sha256

COMMIT = "a" * 40


def archive_of(commit):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz", pax_headers={"comment": commit}) as archive:
        archive.addfile(tarfile.TarInfo("WORKSPACE"))
    return data.getvalue()


ARCHIVE = archive_of(COMMIT)
GOOD = (200, ARCHIVE, {})


@pytest.fixture
def checksum(tmp_path, monkeypatch):
    """Downloads `names` from a local server that gives `replies`, and checks that all are used."""
    pending = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, headers = pending.pop(0)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def download(replies, names=("xla.tar.gz",)):
        pending.extend(replies)
        urls = [f"http://127.0.0.1:{server.server_port}/{name}" for name in names]
        return archive_sha256(urls, COMMIT, tmp_path)

    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield download
        server.shutdown()
    assert not pending


@pytest.mark.parametrize(
    ("replies", "names"),
    [
        ([(200, ARCHIVE, {"Content-Encoding": "gzip"})], ["xla.tar.gz"]),
        ([(503, b"", {}), (429, b"", {}), GOOD], ["xla.tar.gz"]),
        ([(200, b"<html>Sign in</html>", {}), GOOD], ["xla.tar.gz"]),
        ([(200, ARCHIVE[:20], {"Content-Length": len(ARCHIVE)}), GOOD], ["xla.zip"]),
        ([(404, b"", {}), GOOD], ["mirror.tar.gz", "xla.tar.gz"]),
    ],
)
def test_the_checksum_is_that_of_the_whole_archive_as_served(checksum, replies, names):
    assert checksum(replies, names) == hashlib.sha256(ARCHIVE).hexdigest()


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([(404, b"", {})], "HTTP Error 404"),
        ([(200, archive_of("b" * 40), {})], "it is an archive of b"),
        ([(500, b"", {})] * 3, "HTTP Error 500"),
    ],
)
def test_a_download_that_fails_says_why(checksum, replies, message):
    with pytest.raises(RemoteError, match=message):
        checksum(replies)
