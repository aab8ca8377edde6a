"""The address of a remote cache or executor, and whether anything answers there."""

import base64
import socket
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

_SECONDS = 4
_PORTS = {"grpc": 80, "http": 80, "grpcs": 443, "https": 443}
# HTTP/2's preface and an empty SETTINGS frame. A gRPC server answers with SETTINGS of its own.
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


class Tls(NamedTuple):
    authority: Path | None = None
    certificate: Path | None = None
    key: Path | None = None


class Endpoint(NamedTuple):
    url: str  # Without credentials.
    scheme: str
    host: str  # For a Unix socket, its path.
    port: int
    authorization: str  # The Authorization header for the credentials in the URL.

    @classmethod
    def of(cls, text: str) -> "Endpoint":
        if text.startswith("unix:"):
            return cls(text, "unix", urlsplit(text).path, 0, "")
        parts = urlsplit(text if "://" in text else f"grpcs://{text}")
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        basic = f"Basic {base64.b64encode(login.encode()).decode()}" if login != ":" else ""
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return cls(
            url, parts.scheme, parts.hostname or "", parts.port or _PORTS[parts.scheme], basic
        )

    def fault(self, tls: Tls) -> str | None:
        """Probes the endpoint and returns what is wrong, if anything. Bazel would take minutes."""
        is_http = self.scheme.startswith("http")
        try:
            with self._connect(tls, "http/1.1" if is_http else "h2") as connection:
                request = f"HEAD / HTTP/1.1\r\nHost: {self.host}\r\nConnection: close\r\n\r\n"
                connection.sendall(request.encode() if is_http else _PREFACE)
                with connection.makefile("rb") as answers:
                    answer = answers.read(5)
        except TimeoutError:
            return f"no answer in {_SECONDS} s"
        except (OSError, UnicodeError) as error:
            return str(getattr(error, "strerror", None) or error)
        understood = answer == b"HTTP/" if is_http else answer[3:4] == b"\x04"
        return None if understood else f"it does not speak {self.scheme}"

    def _connect(self, tls: Tls, protocol: str) -> socket.socket:
        if self.scheme == "unix":
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(_SECONDS)
            connection.connect(self.host)
            return connection
        connection = socket.create_connection((self.host, self.port), _SECONDS)
        if not self.scheme.endswith("s"):
            return connection
        import ssl

        context = ssl.create_default_context(cafile=tls.authority)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # No stricter than Bazel.
        context.set_alpn_protocols([protocol])
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key)
        return context.wrap_socket(connection, server_hostname=self.host)
