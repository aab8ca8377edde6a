from jaxci.devices.vendors import VENDORS


def confine(environment, accelerator, ids, selectors, alone):
    return VENDORS[accelerator].visibility(len(ids)).apply(environment, ids, selectors, alone)


def test_cuda_gets_uuids_and_no_fallback_to_the_cpu():
    result = confine({"CUDA_VISIBLE_DEVICES": "3,1"}, "cuda", ["GPU-b"], ["GPU-b"], alone=False)
    assert result["CUDA_VISIBLE_DEVICES"] == result["JAXCI_LEASED_DEVICES"] == "GPU-b"
    assert (result["JAX_PLATFORMS"], result["JAX_PLATFORM_NAME"]) == ("cuda,cpu", "cuda")


def test_preallocation_is_off_exactly_when_sharing():
    inherited = {"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}
    for alone, expected in ((False, "false"), (True, "true")):
        result = confine(inherited, "cuda", ["a"], ["a"], alone)
        assert result["XLA_PYTHON_CLIENT_PREALLOCATE"] == expected


def test_hip_counts_within_rocr():
    inherited = {"HIP_VISIBLE_DEVICES": "5,6", "CUDA_VISIBLE_DEVICES": "5,6"}
    result = confine(inherited, "rocm", ["x", "y"], ["5", "GPU-6"], alone=True)
    assert (result["ROCR_VISIBLE_DEVICES"], result["HIP_VISIBLE_DEVICES"]) == ("5,GPU-6", "0,1")
    assert "CUDA_VISIBLE_DEVICES" not in result


def test_a_tpu_process_gets_its_chips():
    result = confine({}, "tpu", ["TPU-x"], ["2"], alone=True)
    assert (result["TPU_VISIBLE_CHIPS"], result["TPU_CHIPS_PER_PROCESS_BOUNDS"]) == ("2", "1,1,1")


def test_simulated_devices_keep_other_flags_and_hide_real_gpus():
    result = confine({"XLA_FLAGS": "--mine"}, "simulated", ["a", "b"], ["a", "b"], alone=True)
    assert result["XLA_FLAGS"] == "--mine --xla_force_host_platform_device_count=2"
    assert (result["CUDA_VISIBLE_DEVICES"], result["JAX_PLATFORMS"]) == ("", "cpu")


def test_a_platform_that_the_caller_named_is_kept():
    assert confine({"JAX_PLATFORMS": "ext"}, "cuda", ["a"], ["a"], True)["JAX_PLATFORMS"] == "ext"
