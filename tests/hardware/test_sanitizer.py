import shutil

import pytest

from jaxci.standalone.sanitizing import Sanitizing

_PROGRAM = """\
__global__ void Fill(float* y) { y[threadIdx.x] = 1; }
int main() {
  float* y;
  cudaMalloc(&y, 4 * sizeof(float));
  Fill<<<1, 5>>>(y);
  cudaDeviceSynchronize();
}
"""


@pytest.mark.needs_gpu
@pytest.mark.seconds(10)
def test_compute_sanitizer_names_an_overflow(run, device):
    tool = shutil.which("compute-sanitizer", path=run.environment["PATH"])
    if not tool:
        pytest.skip("there is no compute-sanitizer: put it on PATH, or set CUDA_HOME")
    # Laid out as Bazel's execution root, by which jaxci tells the user's frames.
    source = run.directory / "execroot/_main/fill.cu"
    source.parent.mkdir(parents=True)
    source.write_text(_PROGRAM)
    run(["nvcc", "-lineinfo", f"-arch=sm_{device.capability.replace('.', '')}", source])
    command, variables = ["./a.out"], {"JAXCI_TEST_SANITIZER": "cuda", "JAXCI_TEST_TOOL": tool}
    sanitizing = Sanitizing(str(run.directory), command, variables)
    run(command, **variables)
    cause = "compute-sanitizer: Invalid __global__ write in Fill at fill.cu:1"
    assert sanitizing.ended(0) == (0, cause)
