"""What else can befall `jaxci suite --slurm`, on a real cluster."""

import json
import os
import pty
import shlex
import signal
import sys
from contextlib import suppress

import pytest

from support import ROOT
from support.device_tools import ACME, L4, install_nvidia_smi, install_script, uuid
from support.processes import Jaxci, finish, wait_until
from support.slurm import slurm_cluster
from support.slurm_suite import ALL_PASSED, COUNT, SlurmSuite, id_of

ALL_PASSING = dict.fromkeys(ALL_PASSED, "passing")
# Ends the job's own jaxci, which is the only process that its slurmstepd started.
KILL_THE_JOB = "kill -KILL $SLURM_TASK_PID; sleep 60"


def test_a_shard_that_reaches_its_time_limit_is_submitted_again(slurm_suite):
    suite = slurm_suite
    suite.write("hold.4")
    process = suite.start(JAXCI_SLURM_ARGS="--time=10")
    job = suite.job_on(suite.wait_for(4))
    suite.slurm("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    suite.wait_for(4, times=2)
    suite.remove("hold.4")
    run = suite.finish(process)
    assert "ended as TIMEOUT" in run.process.stderr
    assert (run.standings(), suite.repeated(), suite.submissions()) == (ALL_PASSING, {4}, 2)


@pytest.mark.parametrize("mode", ["REQUEUE", "CANCEL"])
def test_a_preempted_shard_resumes(jaxci, mode):
    urgent = "PartitionName=urgent Nodes=ALL PriorityTier=9 PreemptMode=OFF"
    settings = f"PreemptType=preempt/partition_prio\nPreemptMode={mode}\n{urgent}"
    with slurm_cluster(settings=settings) as slurm:
        jaxci.environment["PATH"] = slurm.path()
        suite = SlurmSuite(jaxci, slurm)
        suite.write("hold.4")
        process = suite.start()
        slurm("srun", "--partition=urgent", f"--nodelist={suite.wait_for(4)}", "true")
        suite.wait_for(4, times=2)
        suite.remove("hold.4")
        assert (suite.finish(process).standings(), suite.repeated()) == (ALL_PASSING, {4})


@pytest.mark.parametrize("requeue", ["--requeue", "--no-requeue"])
def test_a_shard_survives_a_power_cut(slurm_suite, requeue):
    suite = slurm_suite
    suite.write("hold.4")
    process = suite.start(JAXCI_SLURM_ARGS=requeue)
    suite.slurm.kill_node(suite.wait_for(4))
    suite.remove("hold.4")
    assert (suite.finish(process).standings(), suite.repeated()) == (ALL_PASSING, {4})


def test_a_shard_that_never_finishes_makes_the_run_red(slurm_suite):
    suite = slurm_suite
    suite.write("script.4", KILL_THE_JOB)
    suite.write("golden.txt", f"{id_of(1)}\n")
    run = suite.run("--expected=golden.txt", "--update-golden", status=36)
    assert "Shard 1/2 did not finish: it got no further in 3 tries" in run.process.stdout
    assert run.outcomes == ALL_PASSED | {id_of(n): "not_run" for n in (4, 6, 8, 10)}
    assert (suite.root / "golden.txt").read_text() == f"{id_of(1)}\n"
    suite.remove("script.4")
    assert suite.run("--expected=golden.txt", "--update-golden", "--resume").outcomes == ALL_PASSED


def test_the_bar_says_why_a_shard_waits_and_one_that_is_cancelled_is_red(slurm_suite):
    suite, (terminal, stderr), shown = slurm_suite, pty.openpty(), bytearray()
    suite.write("hold.0")
    process = suite.start(JAXCI_SLURM_ARGS="-x n2", stderr=stderr, COLUMNS=200, TERM="xterm")
    os.close(stderr)
    while b"0/12  shards: 1 queued (Resources), 1 running, 0 done" not in shown:
        shown += os.read(terminal, 4096)
    suite.slurm("scancel", "--state=PENDING", "--partition=main")
    suite.remove("hold.0")
    with suppress(OSError):
        while os.read(terminal, 4096):
            pass
    os.close(terminal)
    run = suite.finish(process, status=36)
    assert "Shard 2/2 did not finish: someone cancelled" in run.process.stdout
    assert set(run.outcomes.values()) == {"passed"}
    assert '<error type="errored"' in run.text("junit.xml")


def test_a_job_that_can_never_start_is_given_up(slurm_suite):
    slurm_suite.slurm("scontrol", "update", "PartitionName=main", "MaxTime=5")
    try:
        said = slurm_suite.error(status=36, JAXCI_SLURM_ARGS="--time=10")
    finally:
        slurm_suite.slurm("scontrol", "update", "PartitionName=main", "MaxTime=UNLIMITED")
    assert "PartitionTimeLimit" in said
    wait_until(lambda: not slurm_suite.slurm("squeue", "--noheader"))


@pytest.fixture
def acme(slurm_suite, hermetic_python, plugin):
    """Each node has two cards, and one fails its probe while `wedged.NODE.CARD` exists."""
    root, environment = slurm_suite.root, slurm_suite.jaxci.environment
    # Here the nodes share one lock directory, so their cards must not share names.
    listing, check = "seq -f $SLURMD_NODENAME.%g 0 1", "[[ ! -e wedged.$ACME_VISIBLE_DEVICES ]]"
    install_script(root / "bin", "acme-smi", f"if [[ $1 == -L ]]; then {listing}; else {check}; fi")
    slurm_suite.write("jaxci.toml", f'{ACME}probe = ["acme-smi", "check"]\nplatform = "ext"')
    environment |= {"PATH": f"{root}/bin:{environment['PATH']}", "JAXCI_ACCELERATOR": "acme"}
    environment |= {"JAXCI_PYTHON": hermetic_python, "JAXCI_SLURM_ARGS": "--gres=gpu:2"}
    environment["PJRT_NAMES_AND_LIBRARY_PATHS"] = f"ext:{plugin}"
    return slurm_suite


def test_a_node_with_a_broken_device_is_left_out_and_named(acme):
    acme.write("wedged.n1.1")
    run = acme.run(shards=3)
    assert run.outcomes == ALL_PASSED
    assert {node for _, node, _ in acme.ran()} == {"n2"}
    assert "The node n1 was left out: n1.1 fails its health probe" in run.process.stdout


def test_a_shard_moves_on_when_a_test_breaks_its_device_and_that_test_stays_red(acme):
    acme.write("script.4", "touch wedged.$SLURMD_NODENAME.0; kill -SEGV $PPID")
    run = acme.run(shards=1, status=3, JAXCI_SLURM_ARGS="--gres=gpu:1")
    assert run.outcomes == ALL_PASSED | {id_of(4): "crashed"}
    broken = run.last(id_of(4))["node"]
    assert run.last(id_of(COUNT - 1))["node"] != broken
    assert f"The node {broken} was left out" in run.process.stdout


def test_a_cluster_whose_every_node_is_broken_is_a_machine_error(acme):
    acme.write("wedged.n1.1")
    acme.write("wedged.n2.1")
    said = acme.error(shards=5, status=36)
    assert "n1 was left out" in said
    assert "n2 was left out" in said
    wait_until(lambda: not acme.slurm("squeue", "--noheader"))


def test_a_fault_that_every_node_has_is_not_repeated_for_each(slurm_suite):
    said = slurm_suite.error(status=36, JAXCI_ACCELERATOR=None)
    assert "could not be submitted again without n1, n2" in said
    assert "The nodes n1, n2 were left out: " in said
    assert said.count("JAXCI_ACCELERATOR=simulated") == 2  # When it is found, and at the end.


def test_shards_use_only_the_cards_that_they_were_granted(acme):
    assert "none of the GPUs of n" in acme.error(status=36, JAXCI_SLURM_ARGS=None)
    acme.run(JAXCI_SLURM_ARGS="--gres=gpu:1", ACME_VISIBLE_DEVICES="n1.1")
    assert {devices.removeprefix(node) for _, node, devices in acme.ran()} == {".0"}


@pytest.mark.parametrize("vendor", ["acme", "cuda"])
@pytest.mark.parametrize("is_confined", [False, True])
def test_two_jobs_on_one_node_hold_their_own_cards_at_once(jaxci, tmp_path, vendor, is_confined):
    """A cgroup would make each job's tool list one card, and CUDA_VISIBLE_DEVICES be 0."""
    (tmp_path / "jaxci.toml").write_text(ACME)
    for number in range(2):
        cards = [{**L4, "uuid": uuid(number)}] if is_confined else [L4, L4]
        install_nvidia_smi(tmp_path / f"bin{number}", cards)
        install_script(tmp_path / f"bin{number}", "acme-smi", f"seq 0 {len(cards) - 1}")
    hold = 'touch "held.$JAXCI_LEASED_DEVICES"; until [ -e go ]; do sleep 0.05; done'
    lease = shlex.join([*jaxci.program, "exec", "--exclusive", "--", "sh", "-c", hold])
    script = f"PATH=$PWD/bin$SLURM_STEP_GPUS:$PATH {'CUDA_VISIBLE_DEVICES=0' * is_confined} {lease}"
    with slurm_cluster(cpus=2, gpus=2) as slurm:
        variables = jaxci.environment | {"JAXCI_ACCELERATOR": vendor, "PATH": slurm.path()}
        srun = Jaxci(tmp_path, ("srun", "--nodelist=n1", "--gres=gpu:1", "sh", "-c"), **variables)
        jobs = [srun.start(script) for _ in range(2)]
        ids = [f"acme-{n}" if vendor == "acme" else uuid(n) for n in range(2)]
        wait_until(lambda: all((tmp_path / f"held.{id}").exists() for id in ids))
        (tmp_path / "go").touch()
        for job in jobs:
            finish(job)


def test_a_directory_that_the_nodes_do_not_share_is_named(slurm_suite):
    suite = slurm_suite
    if os.geteuid() != 0:
        pytest.skip("only root can both mount a directory and enter the cluster")
    suite.results.mkdir()
    private = ["sh", "-c", 'mount -t tmpfs private test-artifacts && exec "$@"', "sh"]
    suite.jaxci.program = ("unshare", "--mount", *private, *suite.jaxci.program)
    assert f"does not share {suite.results} with this machine" in suite.error(status=36)
    assert not suite.ran()


def test_a_mistake_that_only_a_node_can_see_ends_all_shards(slurm_suite):
    said = slurm_suite.error("--", "--no-such-flag", shards=6, status=2)
    assert "unrecognized arguments" in said
    wait_until(lambda: not slurm_suite.slurm("squeue", "--noheader"))
    assert slurm_suite.submissions() == 1


def test_a_selection_without_tests_is_not_green(slurm_suite):
    slurm_suite.run("-k", "nothing", status=4)


def test_a_new_run_cancels_the_jobs_of_a_killed_one(slurm_suite):
    suite = slurm_suite
    suite.write("hold.4")
    killed = suite.start()
    job = suite.job_on(suite.wait_for(4))
    killed.send_signal(signal.SIGHUP)
    killed.wait()
    assert set(suite.run("-k", "not 4").outcomes) == set(ALL_PASSED) - {id_of(4)}
    assert suite.slurm("squeue", "-h", "--states=all", f"--jobs={job}", "-o%T") == "CANCELLED"


def test_what_an_old_job_wrote_late_is_no_obstacle_and_a_users_file_is(slurm_suite):
    (late := slurm_suite.results / "slurm-shards/jaxci-0123456789ab/1/1").mkdir(parents=True)
    (mine := late.parents[2] / "notes.txt").touch()
    assert "jaxci did not write it" in slurm_suite.error(status=2)
    mine.unlink()
    assert slurm_suite.run().outcomes == ALL_PASSED


def test_resume_refuses_finished_shards_of_another_build(slurm_suite):
    suite = slurm_suite
    suite.write("conftest.py", "import library")
    suite.write("library.py", "WORKS = True")
    suite.run()
    assert suite.run("--resume").outcomes == ALL_PASSED
    suite.write("library.py", "raise ImportError")
    assert "library.py has changed" in suite.error("--resume", status=2)
    assert (len(suite.ran()), suite.submissions()) == (COUNT, 1)


def test_shards_that_loaded_two_versions_of_a_module_are_not_green(slurm_suite):
    suite = slurm_suite
    suite.write("conftest.py", "import library")
    suite.write("library.py", "VERSION = 1")
    suite.write("script.10", "echo VERSION = 22 >library.py")
    run = suite.run(status=36, JAXCI_SLURM_ARGS="--exclude=n2")
    assert "library.py changed between two shards" in run.process.stdout


def test_a_run_outlasts_the_controller_and_resume_then_submits_nothing(jaxci):
    with slurm_cluster(settings="MessageTimeout=2") as slurm:
        jaxci.environment["PATH"] = slurm.path()
        suite = SlurmSuite(jaxci, slurm)
        suite.write("hold.4")
        process = suite.start()
        suite.wait_for(4)
        suite.wait_for(1)
        slurm.kill_controller()
        assert any("warning: squeue failed" in line for line in process.stderr)
        suite.remove("hold.4")
        assert suite.finish(process).outcomes == ALL_PASSED
        assert "Unable to contact slurm controller" in suite.error("--resume", status=36)


def test_resume_does_not_judge_finished_shards_by_an_older_golden_list(slurm_suite):
    suite, options = slurm_suite, ["--expected=golden.txt", "--update-golden"]
    suite.write("break.3")
    suite.run(*options)
    suite.write("golden.txt", f"{id_of(3)}\n")
    assert "lists or sources" in suite.error(*options, "--resume", status=2)


@pytest.mark.parametrize(("broken", "status"), [("break.none", 0), ("break.0", 2)])
def test_a_shard_that_cannot_resume_starts_anew_unless_that_loses_a_failure(
    slurm_suite, broken, status
):
    suite = slurm_suite
    suite.write(broken)
    suite.write("hold.4")
    suite.write("conftest.py")
    process = suite.start(shards=1)
    job = suite.job_on(suite.wait_for(4))
    suite.write("conftest.py", "# Another version.")
    suite.remove(broken)
    suite.slurm("scontrol", "requeue", job)
    wait_until(lambda: suite.slurm("squeue", "-h", "-o%T") == "PENDING")
    suite.remove("hold.4")
    assert suite.finish(process, status).outcomes[id_of(0)] == ("failed" if status else "passed")


def test_the_next_run_is_balanced_by_the_last_ones_durations(slurm_suite):
    suite = slurm_suite
    suite.write("script.5", "sleep 5")
    for _ in range(2):
        run = suite.finish(suite.jaxci.start("suite", "t_test.py", "--slurm=2"))
    (used,) = suite.results.glob("slurm-shards/*/durations.json")
    assert json.loads(used.read_text())["seconds"][id_of(5)] >= 5
    assert run.outcomes == ALL_PASSED


def test_matrix_cells_nightly_steps_and_the_api_can_use_it(slurm_suite):
    suite, job = slurm_suite, ["suite", "t_test.py", "--slurm=2"]
    suite.write("script.3", '[ "$MODE" != bad ]')
    found = suite.jaxci("matrix", "--json", "--axis=MODE=good,bad", "--", *job, status=3)
    assert [cell["status"] for cell in json.loads(found.stdout)["cells"]] == [0, 3]

    suite.write("jaxci.toml", f'[[nightly.steps]]\nname = "all"\njaxci = {json.dumps(job)}')
    suite.jaxci("nightly", JAXCI_NIGHTLY_STATE=suite.root / "state")
    golden = (suite.root / "state/latest/carried/golden-all.txt").read_text()
    assert all(id in golden for id in ALL_PASSED)
    suite.jaxci("nightly", JAXCI_NIGHTLY_STATE=suite.root / "state", MODE="bad", status=3)

    source = f"""import sys; sys.path.insert(0, {str(ROOT)!r}); from jaxci import api
print(api.run_suite("t_test.py", slurm=2, environment={{"MODE": "bad"}}).exit_code)"""
    python = Jaxci(suite.root, (sys.executable, "-I", "-c"), **suite.jaxci.environment)
    assert python(source).stdout == "3\n"
