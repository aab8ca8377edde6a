"""Rules for BUILD files."""

load("//private:accelerator_test.bzl", _accelerator_tags = "accelerator_tags", _accelerator_test = "accelerator_test")
load("//private:compile_test.bzl", _compile_test = "compile_test")
load("//private:cuda.bzl", _cuda_library = "cuda_library", _if_cuda = "if_cuda", _requires_cuda = "requires_cuda")
load("//private:wheel.bzl", _wheel = "wheel")

accelerator_tags = _accelerator_tags
accelerator_test = _accelerator_test
compile_test = _compile_test
cuda_library = _cuda_library
if_cuda = _if_cuda
requires_cuda = _requires_cuda
wheel = _wheel
