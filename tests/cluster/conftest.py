"""BuildGrid with PostgreSQL on loopback. It takes minutes to install; see docs/contributing.md."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import portpicker
import pytest
import rattler

from jaxci.config.load import load_config
from jaxci.toolchain.uv import run_uv
from support import ROOT, engine
from support.processes import clean_environment, wait_until

_SETTINGS = """
server:
  - !channel {{address: "{address}", insecure-mode: true}}
authorization: {{method: none}}
connections:
  - !sql-connection &sql {{connection-string: "{database}"}}
storages:
  - !disk-storage &storage {{path: {directory}/cas}}
caches:
  - !lru-action-cache &cache {{storage: *storage, max-cached-refs: 256, allow-updates: true}}
schedulers:
  - !sql-scheduler &scheduler
    sql: *sql
    storage: *storage
    action-cache: *cache
    property-set: !dynamic-property-set {{match-property-keys: [gpus], wildcard-property-keys: []}}
    bot-session-keepalive-timeout: 10
instances:
  - name: ""
    services:
      - !action-cache {{cache: *cache}}
      - !execution {{scheduler: *scheduler}}
      - !cas {{storage: *storage}}
      - !bytestream {{storage: *storage}}
thread-pool-size: 50
"""


class Cluster:
    def __init__(self, directory):
        self._directory, self._processes = directory, []
        self._python = directory / "environment/bin/python"
        self._address = f"127.0.0.1:{portpicker.pick_unused_port()}"
        self.url = f"grpc://{self._address}"

    def start(self):
        config = load_config(clean_environment(), ROOT)
        run_uv(config, ["venv", "-q", "--python", sys.executable, self._python.parents[1]], "start")
        packages = ["buildgrid==0.4.4", "psycopg2-binary"]
        run_uv(config, ["pip", "install", "-q", "--python", self._python, *packages], "install it")
        database, grid = self._start_database(config), self._python.with_name("bgd")
        wait_until(lambda: subprocess.run([grid, "migrate", "apply", database]).returncode == 0)
        text = _SETTINGS.format(address=self._address, database=database, directory=self._directory)
        (self._directory / "grid.yml").write_text(text)
        server = self._spawn([grid, "server", "start", self._directory / "grid.yml"])
        wait_until(lambda: server.poll() or engine.answers(int(self._address.rpartition(":")[2])))
        assert server.poll() is None

    def _start_database(self, config):
        # Unlike jaxci's own tools, it has to know where it is installed.
        prefix, system = self._directory / "postgres", rattler.VirtualPackage.detect()
        solving = rattler.solve(
            [config.settings.conda_channel], ["postgresql"], virtual_packages=system
        )
        asyncio.run(rattler.install(asyncio.run(solving), prefix, show_progress=False))
        data, port = self._directory / "data", portpicker.pick_unused_port()
        data.mkdir()
        user = {"user": 65534, "cwd": data} if os.geteuid() == 0 else {}  # It refuses root.
        os.chown(data, user.get("user", -1), -1)
        setup = [
            prefix / "bin/initdb",
            "-D",
            data,
            "-U",
            "grid",
            "-A",
            "trust",
            "--no-locale",
            "-EUTF8",
        ]
        subprocess.run(setup, env={"TZ": "UTC0", "PATH": os.defpath}, check=True, **user)
        self._spawn(
            [prefix / "bin/postgres", "-D", data, "-h127.0.0.1", f"-p{port}", "-k", ""], **user
        )
        return f"postgresql+psycopg2://grid@127.0.0.1:{port}/postgres"

    def worker(self, name, gpus):
        """Its output has a line for each action that it starts."""
        buildbox, environment = engine.tools()
        runner = [buildbox / "buildbox-run", "--disable-localcas", *engine.MOUNTS]
        script = [
            self._python,
            Path(__file__).with_name("worker.py"),
            self._address,
            name,
            str(gpus),
        ]
        return self._spawn([*script, *runner], env=environment, stdout=subprocess.PIPE, text=True)

    def _spawn(self, command, **options):
        self._processes.append(subprocess.Popen(command, start_new_session=True, **options))
        return self._processes[-1]

    def kill(self, process):
        """Returns what it had printed."""
        self._processes.remove(process)
        os.killpg(process.pid, signal.SIGKILL)
        return process.communicate()[0]

    def stop(self):
        for process in reversed(self._processes):
            process.send_signal(signal.SIGQUIT)  # PostgreSQL's children have their own groups.
            self.kill(process)


@pytest.fixture(scope="session")
def cluster():
    directory = Path(tempfile.mkdtemp())
    directory.chmod(0o755)
    running = Cluster(directory)
    try:
        running.start()
        yield running
    finally:
        running.stop()
        shutil.rmtree(directory)
