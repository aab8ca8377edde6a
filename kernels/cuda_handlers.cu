// The kernels and their XLA FFI handlers for CUDA.

#include <cuda_runtime.h>

#include <algorithm>

#include "kernels/calls.h"

namespace jaxci {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMaxBlocks = 65535;  // The kernels stride over whatever is left.

// One block to a row.
template <typename T>
__global__ void RmsNormKernel(RmsNormCall<T> call) {
  __shared__ double partial[kThreads];
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    const T* x = call.x + row * call.width;
    const T* scale = call.scale + row / call.rows_per_scale * call.width;
    double squares = 0;
    for (int64_t i = threadIdx.x; i < call.width; i += kThreads) {
      squares += static_cast<double>(x[i]) * x[i];
    }
    partial[threadIdx.x] = squares;
    __syncthreads();
    for (int half = kThreads / 2; half > 0; half /= 2) {
      if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
      __syncthreads();
    }
    const T inverse = static_cast<T>(1 / sqrt(partial[0] / call.width + call.eps));
    __syncthreads();  // Everyone has read partial[0] before the next row overwrites it.
    for (int64_t i = threadIdx.x; i < call.width; i += kThreads) {
      call.y[row * call.width + i] = x[i] * inverse * scale[i];
    }
  }
}

template <typename T>
__global__ void HistogramKernel(HistogramCall<T> call) {
  const int64_t stride = static_cast<int64_t>(gridDim.x) * kThreads;
  const int64_t first = static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x;
  for (int64_t i = first; i < call.rows * call.width; i += stride) {
    const int32_t bin = call.indices[i];
    if (bin >= 0 && bin < call.bins) {
      atomicAdd(call.totals + i / call.width * call.bins + bin, call.weights[i]);
    }
  }
}

unsigned Blocks(int64_t wanted) { return std::clamp<int64_t>(wanted, 1, kMaxBlocks); }

ffi::Error Check(cudaError_t status) {
  if (status == cudaSuccess) return ffi::Error::Success();
  return ffi::Error::Internal(cudaGetErrorString(status));
}

template <typename T>
ffi::Error Launch(RmsNormCall<T> call, cudaStream_t stream) {
  RmsNormKernel<<<Blocks(call.rows), kThreads, 0, stream>>>(call);
  return Check(cudaGetLastError());
}

template <typename T>
ffi::Error Launch(HistogramCall<T> call, cudaStream_t stream) {
  const size_t bytes = call.rows * call.bins * sizeof(T);
  if (cudaError_t status = cudaMemsetAsync(call.totals, 0, bytes, stream)) return Check(status);
  const int64_t blocks = (call.rows * call.width + kThreads - 1) / kThreads;
  HistogramKernel<<<Blocks(blocks), kThreads, 0, stream>>>(call);
  return Check(cudaGetLastError());
}

ffi::Error RmsNorm(ffi::AnyBuffer x, ffi::AnyBuffer scale, ffi::Result<ffi::AnyBuffer> y,
                   cudaStream_t stream, double eps) {
  return CallRmsNorm(x, scale, *y, eps, [&](auto call) { return Launch(call, stream); });
}

ffi::Error Histogram(ffi::AnyBuffer indices, ffi::AnyBuffer weights,
                     ffi::Result<ffi::AnyBuffer> totals, cudaStream_t stream) {
  return CallHistogram(indices, weights, *totals, [&](auto call) { return Launch(call, stream); });
}

auto BindStream() { return BindBuffers().Ctx<ffi::PlatformStream<cudaStream_t>>(); }

}  // namespace
}  // namespace jaxci

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxci_rms_norm, jaxci::RmsNorm,
                              jaxci::BindStream().Attr<double>("eps"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxci_histogram, jaxci::Histogram, jaxci::BindStream());
