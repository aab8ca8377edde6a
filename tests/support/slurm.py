"""A real Slurm with two nodes, from Debian's packages.

It has no authentication, so it lives in a network namespace of its own. The commands in its `bin`
enter that namespace, so a test needs only `PATH`. It ends with the process that started it.
"""

import getpass
import os
import platform
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from jaxci.config.load import load_config
from jaxci.host.cache import Cache
from support import ROOT
from support.device_tools import install_script
from support.processes import clean_environment, wait_until

NODES = ("n1", "n2")
_PACKAGES = (
    *("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins"),
    *("libmunge2", "libhwloc15"),
)
_CLIENTS = ("salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
_LOADER = "/lib64/ld-linux-x86-64.so.2"
# Slurm sets CUDA_VISIBLE_DEVICES only for a GPU that is a character device.
_GPU_FILES = ("/dev/full", "/dev/null", "/dev/random", "/dev/zero")
# Process 1 of the cluster. getaddrinfo wants an address besides 127.0.0.1.
_INIT = """
ip link set lo up && ip addr add 127.0.0.2/8 dev lo && mount --bind hosts /etc/hosts || exit
echo ready
while read -r command; do eval "$command" </dev/null 2>>init.log & done
"""
_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
# A requeued job waits for its credential to expire.
AuthInfo=cred_expire=5
PluginDir={plugins}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdTimeout=10
ReturnToService=2
KillWait=5
MailProg=/bin/true
StateSaveLocation={state}
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/%n.pid
SlurmdSpoolDir={state}/%n
GresTypes=gpu
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 {resources}
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 {resources}
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def _unpack(directory):
    """With package lists of its own, so that it needs no root and changes nothing else."""
    apt = directory / "apt"
    (apt / "partial").mkdir(parents=True)
    options = ["-qq", f"-oDir::State::Lists={apt}", f"-oDir::Cache={apt}"]
    for arguments in (["update"], ["download", *_PACKAGES]):
        done = subprocess.run(
            ["apt-get", *options, *arguments], cwd=apt, capture_output=True, text=True
        )
        if done.returncode:
            pytest.skip(f"apt cannot download Slurm: {done.stderr.strip()}")
    for package in apt.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, directory], check=True)
    shutil.rmtree(apt)
    # A daemon knows itself by its name, and under another it ignores the nodes' GPUs.
    for program in directory.glob("usr/sbin/*-wlm"):
        program.rename(program.with_name(program.name.removesuffix("-wlm")))


def _installation():
    needed = ("apt-get", "dpkg", "ip", "nsenter", "unshare", _LOADER)
    if missing := [name for name in needed if not shutil.which(name, path=_system_path())]:
        pytest.skip(f"the test cluster needs {', '.join(missing)}")
    cache = Cache(load_config(clean_environment(), ROOT).settings.cache_dir)
    key = f"{platform.freedesktop_os_release()['PRETTY_NAME']} {_PACKAGES}"
    return cache.entry("test-slurm", key, _unpack)


def _system_path():
    return f"{os.environ['PATH']}:/usr/sbin:/sbin"


class Slurm:
    """Calling it runs one of Slurm's commands, and returns what that printed."""

    def __init__(self, installation, state, init):
        self.state = state
        self.bin = state / "bin"
        self._installation = installation
        self._init = init

    def path(self, rest=None):
        """A PATH on which Slurm's commands reach this cluster."""
        return f"{self.bin}:{rest or os.environ['PATH']}"

    def __call__(self, program, *arguments):
        command = [self.bin / program, *map(str, arguments)]
        environment = clean_environment() | {"PATH": self.path()}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout.strip()

    def kill_daemon(self, node):
        """Kills the node's slurmd. Its jobs run on, as on a node that is cut off from Slurm."""
        for process in self._processes(node):
            if process.name() == "slurmd":
                process.kill()

    def kill_node(self, node):
        """Kills every process on the node at once, as a power cut does."""
        processes = self._processes(node)
        if processes:
            processes[0].kill()
        psutil.wait_procs(processes)

    def kill_controller(self):
        """For good, so it is for a cluster that no other test shares."""
        for process in psutil.Process(self._init.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.name() == "slurmctld":
                    process.kill()

    def start_node(self, node):
        programs = self._installation / "usr/sbin"
        daemon = [f"{programs}/slurmd", "-D", "-N", node, "-d", f"{programs}/slurmstepd"]
        script = f"{shlex.join(daemon)} >>{node}.log 2>&1 & sleep infinity & wait"
        self._start(f"unshare --pid --fork --mount-proc bash -c {shlex.quote(script)} {node}")

    def reset(self):
        """Cancels all jobs, restarts the nodes that were killed, and waits until both are idle."""
        self("scancel", "--partition=main")
        for node in NODES:
            if not any(process.name() == "slurmd" for process in self._processes(node)):
                self.kill_node(node)
                self.start_node(node)
        wait_until(self._is_idle)

    def _is_idle(self):
        listing = self("sinfo", "--noheader", "--Node", "--partition=main", "--format=%N %t")
        rows = [line.split() for line in listing.splitlines()]
        for node in [node for node, state in rows if state in ("down", "drain")]:
            # This fails if the node has come back meanwhile.
            resume = [self.bin / "scontrol", "update", f"NodeName={node}", "State=RESUME"]
            subprocess.run(resume, capture_output=True)
        return [state for _, state in rows] == ["idle"] * len(NODES) and not self("squeue", "-h")

    def _start(self, command):
        print(command, file=self._init.stdin, flush=True)

    def _processes(self, node):
        """The node's process 1, and then the rest."""
        for process in psutil.Process(self._init.pid).children(recursive=True):
            try:
                if process.name() == "bash" and process.cmdline()[-1:] == [node]:
                    return [process, *process.children(recursive=True)]
            except psutil.NoSuchProcess:
                continue
        return []


def _configure(state, libraries, cpus, gpus, settings):
    host = socket.gethostname()
    (state / "hosts").write_text(f"127.0.0.1 localhost {host} {' '.join(NODES)}\n")
    configuration = _CONFIGURATION.format(
        host=host.partition(".")[0],
        user=getpass.getuser(),
        plugins=libraries / "slurm-wlm",
        state=state,
        resources=f"CPUs={cpus}" + (f" Gres=gpu:{gpus}" if gpus else ""),
    )
    (state / "slurm.conf").write_text(f"{configuration}{settings}\n")
    cards = f"Name=gpu File={','.join(_GPU_FILES[:gpus])}\n" if gpus else ""
    (state / "gres.conf").write_text(f"AutoDetect=off\n{cards}")
    for node in NODES:
        (state / node).mkdir()


def _install_clients(installation, state, library_path, pid):
    user = "" if os.geteuid() == 0 else "--user --preserve-credentials"
    network = os.readlink(f"/proc/{pid}/ns/net")
    for name in _CLIENTS:
        # LD_LIBRARY_PATH would reach the jobs.
        program = [_LOADER, "--library-path", library_path, f"{installation}/usr/bin/{name}"]
        script = f"""
            export SLURM_CONF={shlex.quote(f"{state}/slurm.conf")}
            [[ $(readlink /proc/self/ns/net) == '{network}' ]] ||
              enter='{shutil.which("nsenter")} --target={pid} {user} --net'
            exec $enter {shlex.join(program)} "$@"
        """
        install_script(state / "bin", name, script)


@contextmanager
def slurm_cluster(cpus=1, gpus=0, settings=""):
    """Yields a Slurm whose nodes each have that many CPUs and, up to four, GPUs.

    `settings` are further lines of slurm.conf.
    """
    installation = _installation()
    libraries = installation / "usr/lib/x86_64-linux-gnu"
    library_path = f"{libraries}:{libraries}/slurm-wlm"
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    command = ["unshare", *user, "--net", "--pid", "--kill-child", "--mount-proc", "bash", "-c"]
    # A short path, because each job has a Unix socket in it.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name:
        state = Path(name)
        _configure(state, libraries, cpus, gpus, settings)
        variables = {"SLURM_CONF": f"{state}/slurm.conf", "LD_LIBRARY_PATH": library_path}
        with subprocess.Popen(
            [*command, _INIT],
            env={"PATH": _system_path(), **variables},
            cwd=state,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as init:
            if init.stdout.readline() != "ready\n":
                pytest.skip("namespaces cannot be made here")
            _install_clients(installation, state, library_path, init.pid)
            slurm = Slurm(installation, state, init)
            controller = shlex.quote(f"{installation}/usr/sbin/slurmctld")
            slurm._start(f"{controller} -D >slurmctld.log 2>&1")
            log = state / "slurmctld.log"
            wait_until(lambda: log.exists() and "Running as primary" in log.read_text(), 60)
            slurm.reset()
            yield slurm
