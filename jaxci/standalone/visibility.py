"""The environment that confines a process to its leased devices."""

_HOST_DEVICES_FLAG = "--xla_force_host_platform_device_count"
_TPU_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1", 8: "2,4,1"}


def confine(
    environment: dict[str, str], accelerator: str, ids: list[str], selectors: list[str], alone: bool
) -> dict[str, str]:
    """A copy of `environment` for a process that may use just these devices.

    `selectors` name the devices to the vendor's runtime. `alone` says that no other process
    uses their memory.
    """
    result = dict(environment)
    result["JAXCI_ACCELERATOR"] = accelerator
    result["JAXCI_ACCELERATOR_COUNT"] = str(len(ids))
    result["JAXCI_LEASED_DEVICES"] = ",".join(ids)
    if not alone:
        result["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if accelerator == "cuda":
        result["CUDA_VISIBLE_DEVICES"] = ",".join(selectors)
    elif accelerator == "rocm":
        # HIP counts within what ROCr shows, and reads CUDA's variable too.
        result["ROCR_VISIBLE_DEVICES"] = ",".join(selectors)
        result["HIP_VISIBLE_DEVICES"] = ",".join([str(index) for index in range(len(ids))])
        result.pop("CUDA_VISIBLE_DEVICES", None)
        result.pop("GPU_DEVICE_ORDINAL", None)
    elif accelerator == "tpu":
        _confine_to_chips(result, selectors)
    else:
        _simulate(result, len(ids))
    usual = ("", f"{accelerator},cpu")
    if result.get("JAX_PLATFORMS", "") in usual and result.get("JAXCI_REQUIRE_PLATFORM") != "0":
        _require_platform(result, accelerator)
    return result


def _confine_to_chips(environment: dict[str, str], chips: list[str]) -> None:
    environment["TPU_VISIBLE_CHIPS"] = ",".join(chips)
    environment["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "true"
    if len(chips) in _TPU_BOUNDS:
        environment["TPU_CHIPS_PER_PROCESS_BOUNDS"] = _TPU_BOUNDS[len(chips)]
        environment["TPU_PROCESS_BOUNDS"] = "1,1,1"


def _simulate(environment: dict[str, str], count: int) -> None:
    # XLA takes the last of a repeated flag.
    flags = f"{environment.get('XLA_FLAGS', '')} {_HOST_DEVICES_FLAG}={count}"
    environment["XLA_FLAGS"] = flags.strip()
    environment.pop("JAX_NUM_CPU_DEVICES", None)
    # A simulated lease gives no right to a real GPU.
    environment["CUDA_VISIBLE_DEVICES"] = environment["ROCR_VISIBLE_DEVICES"] = ""


def _require_platform(environment: dict[str, str], accelerator: str) -> None:
    if accelerator == "simulated":
        environment["JAX_PLATFORMS"] = "cpu"
        return
    # Host callbacks need the CPU backend as well. Listing it lets JAX fall back to it in
    # silence, unless the default platform is named too.
    environment["JAX_PLATFORMS"] = f"{accelerator},cpu"
    environment["JAX_PLATFORM_NAME"] = accelerator
