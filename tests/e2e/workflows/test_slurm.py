"""`jaxci suite --slurm` on a real cluster. tests/e2e/slow/test_slurm.py has what takes longer."""

import json
import signal

from support.processes import wait_until
from support.slurm_suite import ALL_PASSED, COUNT, id_of


def test_the_shards_become_one_run_that_the_golden_list_judges(slurm_suite):
    suite = slurm_suite
    suite.results = suite.root / "it's 100%a $HOME"
    suite.write("golden.txt", listed := "".join(f"{id_of(n)}\n" for n in range(COUNT - 2)))
    options = ["--expected=golden.txt", "--update-golden", f"--results-dir={suite.results}"]
    suite.write("break.3")
    suite.write("hold.0")
    process = suite.start(*options, "--failing=failing.txt")
    nodes = [suite.wait_for(0), suite.wait_for(1)]
    suite.remove("hold.0")
    run = suite.finish(process, status=3)
    assert sorted(nodes) == ["n1", "n2"]
    assert run.outcomes == ALL_PASSED | {id_of(3): "failed"}
    assert run.standings()[id_of(3)] == "regression"
    assert [run.last(id_of(n))["node"] for n in range(COUNT)] == nodes * (COUNT // 2)
    assert f"node:  {nodes[1]}" in run.process.stdout
    assert run.text("junit.xml").count('<property name="node" value="n1"/>') == COUNT // 2
    assert "it broke" in run.log(id_of(3))
    assert "--slurm=1" in run.tests[id_of(3)]["rerun"]
    assert id_of(3) in (suite.root / "failing.txt").read_text()
    # The green shard must not add to the list while the other has a regression.
    assert (suite.root / "golden.txt").read_text() == listed
    assert json.loads(run.text("slurm-shards/durations.json"))["format"] == 1
    assert suite.submissions() == 1


def test_a_requeued_shard_resumes_and_keeps_its_failure(slurm_suite):
    suite = slurm_suite
    suite.write("break.0")
    suite.write("hold.4")
    process = suite.start()
    job = suite.job_on(suite.wait_for(4))
    suite.remove("break.0")
    suite.slurm("scontrol", "requeue", job)
    suite.wait_for(4, times=2)
    suite.remove("hold.4")
    run = suite.finish(process, status=3)
    assert run.outcomes == ALL_PASSED | {id_of(0): "failed"}
    assert run.standings()[id_of(4)] == "passing"
    assert "it broke" in run.log(id_of(0))
    assert suite.repeated() == {4}
    assert "Shard 1 started 2 times" in run.process.stdout
    assert list(suite.results.rglob("junit.xml")) == [suite.results / "junit.xml"]
    assert suite.submissions() == 1


def test_a_shard_whose_node_daemon_dies_moves_and_its_old_job_no_longer_counts(slurm_suite):
    suite = slurm_suite
    suite.write("hold.4")
    process = suite.start()
    lost = suite.wait_for(4)
    suite.write("script.6", f'[ "$SLURMD_NODENAME" != {lost} ]')
    suite.slurm.kill_daemon(lost)
    other = suite.wait_for(4, times=2)
    suite.remove("hold.4")
    run = suite.finish(process)
    assert other != lost
    assert run.standings() == dict.fromkeys(ALL_PASSED, "passing")
    assert all(len(test["attempts"]) == 1 for test in run.tests.values())
    assert [run.last(id_of(n))["node"] for n in (2, 4, 6)] == [lost, other, other]
    wait_until(lambda: (6, lost) in [(n, node) for n, node, _ in suite.ran()])


def test_resume_attaches_to_the_jobs_of_a_killed_jaxci(slurm_suite):
    suite = slurm_suite
    suite.write("hold.4")
    killed = suite.start()
    suite.wait_for(4)
    killed.kill()
    killed.wait()
    assert "--slurm=2" in suite.error("--resume", shards=3, status=2)
    assert "with --slurm" in suite.jaxci("suite", "t_test.py", "--resume", status=2).stderr
    process = suite.start("--resume")
    assert any("still in Slurm" in line for line in process.stderr)
    suite.remove("hold.4")
    assert suite.finish(process).outcomes == ALL_PASSED
    assert (len(suite.ran()), suite.submissions()) == (COUNT, 1)

    suite.write("conftest.py", "raise SystemExit")
    assert "other arguments, settings, lists or sources" in suite.error("--resume", status=2)
    assert not (suite.results / "results.json").exists()


def test_ctrl_c_cancels_the_jobs_and_resume_runs_the_rest(slurm_suite):
    suite = slurm_suite
    suite.write("hold.4")
    process = suite.start()
    suite.wait_for(4)
    process.send_signal(signal.SIGINT)
    run = suite.finish(process, status=8)
    assert (run.outcomes[id_of(2)], run.outcomes[id_of(4)]) == ("passed", "not_run")
    wait_until(lambda: not suite.slurm("squeue", "--noheader"))
    suite.remove("hold.4")
    assert suite.run("--resume").standings() == dict.fromkeys(ALL_PASSED, "passing")
    assert not suite.repeated() & {0, 2}


def test_a_refused_submission_is_an_error_in_slurms_words(slurm_suite):
    said = slurm_suite.error(status=2, JAXCI_SLURM_ARGS="--partition nowhere")
    assert "invalid partition specified: nowhere" in said
    assert slurm_suite.submissions() == 0
