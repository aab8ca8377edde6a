"""A stand-in for the parts of GitHub's REST API that jaxci calls, by its documentation."""

import http.server
import io
import json
import re
import threading
import zipfile
from urllib.parse import parse_qsl, urlencode, urlsplit

BOT = "github-actions[bot]"
BASE, HEAD = "b" * 40, "1234567" + "c" * 33


class Server:
    def __init__(self, answer):
        owner, self.requests = self, []

        class Handler(http.server.BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                owner.requests.append((self.command, self.path, self.headers["Authorization"]))
                status, data, headers = answer(self.command, self.path, body and json.loads(body))
                data = data if isinstance(data, bytes) else json.dumps(data).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(data), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PATCH = respond

            def log_message(self, *_):
                pass

        self.http = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.http.serve_forever, args=(0.02,), daemon=True).start()


class GitHub:
    def __init__(self):
        self.api, self.storage = Server(self._answer), Server(self._stored)
        self.url = f"http://127.0.0.1:{self.api.http.server_port}"
        self.permissions = {"writer": "write", "reader": "read"}
        self.pull = {"state": "open", "head": {"sha": HEAD, "repo": {"id": 1}}}
        self.pull["base"] = {"sha": "a" * 40, "repo": {"id": 1}}
        self.comments, self.labels, self.runs, self.files = [], [], [], {}
        self.trouble = []  # Each is a method and its answer, used once.

    def close(self):
        for server in (self.api, self.storage):
            server.http.shutdown()
            server.http.server_close()

    def variables(self):
        return {
            "GITHUB_API_URL": self.url,
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_TOKEN": "hush",
            "GITHUB_RUN_ID": "999",
            "GITHUB_WORKFLOW_REF": "o/r/.github/workflows/nightly.yml@refs/heads/main",
            "NO_PROXY": "127.0.0.1,localhost",
        }

    def add_run(self, directory=None, expired=False, **fields):
        id = len(self.runs) + 1
        run = {"id": id, "head_branch": "main", "event": "schedule", "status": "completed"}
        run |= {"conclusion": "failure", "repository": {"id": 1}, "head_repository": {"id": 1}}
        artifact = {"id": id, "name": "jaxci-nightly", "expired": expired}
        self.runs.insert(0, run | fields | {"artifacts": [artifact] if directory else []})
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            for path in directory.rglob("*") if directory else ():
                archive.write(path, path.relative_to(directory))
        self.files[id] = data.getvalue()

    def _stored(self, method, path, body):
        data = self.files.get(int(path[1:]))
        return (200, data, {}) if data else (403, b"", {})

    def _answer(self, method, address, body):
        if self.trouble and self.trouble[0][0] == method:
            return self.trouble.pop(0)[1:]
        parts = urlsplit(address)
        path, number = parts.path.removeprefix("/repos/o/r"), re.findall(r"\d+|$", parts.path)[0]
        if method != "GET":
            return self._write(method, number, body["body"])
        if path.endswith("/zip"):
            return (
                302,
                b"",
                {"Location": f"http://localhost:{self.storage.http.server_port}/{number}"},
            )
        if level := self.permissions.get(
            path.removeprefix("/collaborators/").removesuffix("/permission")
        ):
            return 200, {"permission": level}, {}
        lists = {
            "/issues/7/comments": (None, self.comments),
            "/issues/7/labels": (None, self.labels),
        }
        lists["/actions/workflows/nightly.yml/runs"] = "workflow_runs", self.runs
        lists |= {
            f"/actions/runs/{r['id']}/artifacts": ("artifacts", r["artifacts"]) for r in self.runs
        }
        if path in lists:
            return self._page(parts, *lists[path])
        single = {"": {"default_branch": "main"}, "/pulls/7": self.pull}
        single[f"/compare/{'a' * 40}...{HEAD}"] = {"merge_base_commit": {"sha": BASE}}
        return (200, single[path], {}) if path in single else (404, {"message": "Not Found"}, {})

    def _page(self, parts, key, items):
        query = dict(parse_qsl(parts.query))
        page, size = int(query.get("page", 1)), min(100, int(query.get("per_page", 30)))
        following = f"{self.url}{parts.path}?{urlencode(query | {'page': page + 1})}"
        link = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        shown = items[(page - 1) * size : page * size]
        return 200, {key: shown} if key else shown, link

    def _write(self, method, number, text):
        if len(text) > 65536:
            return 422, {"message": "Validation Failed"}, {}
        if method == "POST":
            self.comments.append({"id": len(self.comments), "user": {"login": BOT}})
        self.comments[-1 if method == "POST" else int(number)]["body"] = text
        return 201 if method == "POST" else 200, {}, {}
