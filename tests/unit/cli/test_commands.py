import json

import pytest

from support import ROOT
from support.device_tools import L4, install_nvidia_smi, install_script, uuid
from support.xla import write


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["tset"], {}, "No such command"),
        (["test"], {}, "is not in a Bazel workspace"),
        (["test", "--phase", "both"], {}, "'both' is not one of"),
        (["exec"], {}, "Missing argument"),
        (["exec", "--memory", "4", "true"], {}, "a size with its unit"),
        (["config"], {"JAXCI_ENABLE_X64": "2"}, "JAXCI_ENABLE_X64='2' is not valid"),
        (["config"], {"JAXCI_JAX_GIT_DIR": "/absent"}, "is not a directory"),
        (["toolchain", "absent"], {}, "There is no lock file"),
        (["lock"], {}, "declares no tools"),
    ],
)
def test_bad_usage_is_exit_2_with_the_cause(jaxci, arguments, variables, message):
    result = jaxci(*arguments, status=2, **variables)
    assert message in result.stderr
    assert result.stdout == ""


def test_config_says_where_each_value_came_from(jaxci, tmp_path):
    (tmp_path / "jaxci.toml").write_text("test.multi_tag = 'multi_gpu'\nmatrix.jax = ['latest']")
    result = jaxci("config", "--json", JAXCI_ENABLE_X64="yes", JAXCI_CUDA_VERSON="13")
    rows = json.loads(result.stdout)
    assert rows["JAXCI_ENABLE_X64"] == {"value": "yes", "source": "environment"}
    assert rows["JAXCI_CUDA_VERSION"] == {"value": "12", "source": "default"}
    assert rows["test.multi_tag"] == {"value": "multi_gpu", "source": "jaxci.toml"}
    assert rows["matrix.jax"] == {"value": ["latest"], "source": "jaxci.toml"}
    assert "Did you mean JAXCI_CUDA_VERSION?" in result.stderr


def test_config_tells_a_presets_values_from_the_files(jaxci, tmp_path):
    (tmp_path / "jaxci.toml").write_text("extends = 'jax'\ntest.flags = ['--x']\nbench.tag = 'b'")
    rows = json.loads(jaxci("config", "--json").stdout)
    sources = [rows[key]["source"] for key in ("test.targets", "test.flags", "bench.tag")]
    assert sources == ["jax preset", "jax preset and jaxci.toml", "jaxci.toml"]


def test_toolchain_takes_jaxcis_own_locks_only_outside_a_project(jaxci, tmp_path):
    in_this_repository = jaxci("toolchain", "patchelf", cwd=ROOT).stdout
    assert jaxci("toolchain", "patchelf").stdout == in_this_repository
    (tmp_path / "jaxci.toml").touch()
    assert "There is no lock file" in jaxci("toolchain", "patchelf", status=2).stderr


def test_doctor_passes_a_healthy_machine_and_explains_an_old_driver(jaxci, tmp_path):
    path = install_nvidia_smi(tmp_path / "bin", [{**L4, "driver_version": "550.54.15"}])
    assert uuid(0) in jaxci("doctor", PATH=path, JAXCI_ACCELERATOR="auto").stdout
    machine = {"PATH": path, "JAXCI_ACCELERATOR": "auto", "JAXCI_CUDA_VERSION": 13}
    findings = json.loads(jaxci("doctor", "--json", status=36, **machine).stdout)
    (error,) = [finding for finding in findings if finding["level"] == "error"]
    assert error["text"] == "driver 550.54.15 is too old for CUDA 13"
    assert "Install 580" in error["advice"]


def test_a_failing_device_tool_stops_a_run_before_bazel_starts(jaxci, tmp_path):
    (tmp_path / "WORKSPACE").touch()
    install_script(tmp_path / "bin", "bazel", f"touch {tmp_path}/started")
    path = install_script(tmp_path / "bin", "nvidia-smi", "echo version mismatch; exit 18")
    machine = {"PATH": path, "JAXCI_ACCELERATOR": None, "JAXCI_CACHE_DIR": tmp_path / "cache"}
    assert "exit 18: version mismatch" in jaxci("test", status=36, **machine).stderr
    assert not (tmp_path / "started").exists()


def test_a_bazel_that_only_says_it_succeeded_is_not_believed(jaxci, tmp_path):
    (tmp_path / "WORKSPACE").touch()
    result = jaxci("test", status=36, JAXCI_BAZEL="true", JAXCI_CACHE_DIR=tmp_path / "cache")
    assert "nothing shows that tests ran" in result.stdout


@pytest.mark.parametrize(
    "command", ["bench run b.py", "test --dry-run -- --test_env=JAX_PLATFORMS"]
)
def test_a_gpu_is_not_credited_with_what_is_sent_to_the_cpu(jaxci, tmp_path, command):
    (tmp_path / "WORKSPACE").touch()
    machine = {"PATH": install_nvidia_smi(tmp_path / "bin", [L4]), "JAXCI_ACCELERATOR": "auto"}
    said = jaxci(*command.split(), status=2, JAX_PLATFORMS="cpu", **machine).stderr
    assert "JAX_PLATFORMS is cpu" in said


def test_a_benchmark_file_is_not_credited_with_a_named_xla(jaxci):
    assert "names an XLA" in jaxci("bench", "b.py", status=2, JAXCI_CLONE_MAIN_XLA=1).stderr


def test_a_plan_needs_no_driver_and_a_run_does(jaxci, tmp_path):
    (tmp_path / "WORKSPACE").touch()
    machine = {"PATH": tmp_path, "JAXCI_ACCELERATOR": "cuda"}
    plan = json.loads(jaxci("test", "--dry-run", "--json", **machine).stdout)
    assert "2 x assumed device (cuda)" in plan["script"]
    assert "nvidia-smi" in jaxci("test", status=36, **machine).stderr


def test_a_path_that_bazel_cannot_take_is_refused(jaxci, tmp_path):
    write(tmp_path, {"é/WORKSPACE": ""})
    said = jaxci("bazel", "info", status=2, cwd=tmp_path / "é", LOCPATH=tmp_path).stderr
    assert "its path is not ASCII" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sanitizer=cuda"], "needs an NVIDIA GPU"),
        (["--sanitizer=thread", "--wheels"], "already built"),
        (["--coverage-floor=50", "--wheels"], "already built"),
        (["--coverage-floor=nan"], "0 to 100"),
        (["--coverage-floor=101"], "0 to 100"),
        (["--sanitizer=address"], "there is no absent-gcc"),
    ],
)
def test_instrumentation_that_cannot_work_is_refused(jaxci, tmp_path, arguments, message):
    (tmp_path / "WORKSPACE").touch()
    assert message in jaxci("test", "--dry-run", *arguments, status=2, CC="absent-gcc").stderr


def test_instrumentation_is_refused_with_a_remote_executor(jaxci, tmp_path):
    (tmp_path / "WORKSPACE").touch()
    remote = {"JAXCI_BUILD_ARTIFACT_WITH_RBE": 1, "JAXCI_REMOTE_EXECUTOR": "grpc://127.0.0.1:1"}
    assert "remote executor" in jaxci("test", "--dry-run", "--coverage", status=2, **remote).stderr
