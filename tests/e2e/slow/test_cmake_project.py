"""A scikit-build-core project with real FFI kernels, from its sources to a tested wheel."""

import zipfile

import pytest

from support.pep517 import ARTIFACT, published
from support.workspaces import Results
from support.xla import write

PYPROJECT = """
    [build-system]
    requires = ["scikit-build-core", "jax=={jax}"]
    build-backend = "scikit_build_core.build"
    [project]
    name = "demo"
    version = "1.0"
    dependencies = ["jax"]
"""
CMAKE = """
cmake_minimum_required(VERSION 3.24)
project(demo LANGUAGES CXX)
find_package(Python COMPONENTS Interpreter REQUIRED)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import jax; print(jax.ffi.include_dir(), end='')"
                OUTPUT_VARIABLE XLA COMMAND_ERROR_IS_FATAL ANY)
include_directories(SYSTEM ${XLA})
set(CMAKE_CXX_STANDARD 17)
"""
CPU = {
    "CMakeLists.txt": CMAKE
    + """
find_package(ZLIB)
if(ZLIB_FOUND)
  message(FATAL_ERROR "found the host's ${ZLIB_LIBRARIES}")
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(FFTW REQUIRED IMPORTED_TARGET fftw3)
add_library(kernel MODULE kernel.cc)
target_link_libraries(kernel PRIVATE PkgConfig::FFTW)
file(WRITE ${CMAKE_BINARY_DIR}/generated.cc "const char *Where() { return __FILE__; }")
add_library(archive STATIC ${CMAKE_BINARY_DIR}/generated.cc)
install(TARGETS kernel archive DESTINATION demo)
""",
    "kernel.cc": """
        #include <fftw3.h>
        #include "xla/ffi/api/ffi.h"
        namespace ffi = xla::ffi;
        ffi::Error Cosine(ffi::BufferR1<ffi::F64> x, ffi::ResultBufferR1<ffi::F64> y) {
          fftw_plan plan = fftw_plan_r2r_1d(
              x.element_count(), x.typed_data(), y->typed_data(), FFTW_REDFT10, FFTW_ESTIMATE);
          fftw_execute(plan);
          fftw_destroy_plan(plan);
          return ffi::Error::Success();
        }
        XLA_FFI_DEFINE_HANDLER_SYMBOL(Dct, Cosine,
            ffi::Ffi::Bind().Arg<ffi::BufferR1<ffi::F64>>().Ret<ffi::BufferR1<ffi::F64>>());
    """,
    "demo/__init__.py": """
        import ctypes, jax
        library = ctypes.CDLL(f"{__path__[0]}/libkernel.so")
        jax.ffi.register_ffi_target("dct", jax.ffi.pycapsule(library.Dct))
        def dct(x): return jax.ffi.ffi_call("dct", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
    """,
    "tests/dct_test.py": """
        import demo, jax, numpy, scipy.fft
        jax.config.update("jax_enable_x64", True)
        def test_it():
            x = numpy.arange(8.0) ** 2
            numpy.testing.assert_allclose(jax.jit(demo.dct)(x), scipy.fft.dct(x))
    """,
    "jaxci.toml": ARTIFACT
    + """
tools = ["fftw"]
config_settings."cmake.build-type" = "RelWithDebInfo"
[toolchain.conda]
fftw = ["fftw=3.3", "pkg-config"]
""",
}
CUDA = {
    "CMakeLists.txt": CMAKE
    + """
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
add_library(kernel MODULE kernel.cu)
target_link_libraries(kernel PRIVATE CUDA::cudart_static)
install(TARGETS kernel DESTINATION demo)
""",
    "kernel.cu": """
        namespace { __global__ void Twice(float *x) { x[threadIdx.x] *= 2; } }
        extern "C" void Launch(float *x) { Twice<<<1, 32>>>(x); }
    """,
    "demo/__init__.py": "",
    "jaxci.toml": ARTIFACT + 'accelerator = "cuda"',
}


@pytest.fixture
def root(jaxci, jax_version):
    return write(jaxci.cwd, {"pyproject.toml": PYPROJECT.format(jax=jax_version)})


def test_a_kernel_that_uses_a_locked_library_is_reproduced_and_computes(jaxci, root):
    write(root, CPU)
    jaxci("lock")
    jaxci("wheel", "build", "--reproduce")
    (name,) = published(root)
    with zipfile.ZipFile(root / "dist" / name) as wheel:
        assert any(member.startswith("demo.libs/libfftw3-") for member in wheel.namelist())
        assert b".debug_info" in wheel.read("demo/libkernel.so")
    said = jaxci("suite", "--wheels", "tests", JAXCI_JAX_VERSION="0.10.1").stdout
    assert "jax 0.10.1" in said
    assert Results(root / "test-artifacts").outcomes == {"tests/dct_test.py::test_it": "passed"}


def test_cuda_is_compiled_for_the_declared_gpus_and_reproduced(jaxci, root):
    write(root, CUDA)
    jaxci("wheel", "build", "--reproduce", JAXCI_CUDA_COMPUTE_CAPABILITIES="8.0,9.0")
    (entry,) = published(root).values()
    assert (entry["gpu_code"], entry["reproduced"]) == (["sm_80", "sm_90", "compute_90"], True)
