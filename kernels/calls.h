// Checks the buffers of an FFI call and hands them, typed, to one platform's kernel.

#ifndef KERNELS_CALLS_H_
#define KERNELS_CALLS_H_

#include <cstdint>

#include "xla/ffi/api/ffi.h"

namespace jaxci {

namespace ffi = xla::ffi;

// Under vmap each of `scale`'s rows serves `rows_per_scale` consecutive rows of `x`.
template <typename T>
struct RmsNormCall {
  const T* x;
  const T* scale;
  T* y;
  int64_t rows, width, rows_per_scale;
  double eps;
};

template <typename T>
struct HistogramCall {
  const int32_t* indices;
  const T* weights;
  T* totals;
  int64_t rows, width, bins;
};

inline int64_t Width(const ffi::AnyBuffer& buffer) {
  return buffer.dimensions().size() == 0 ? 1 : buffer.dimensions().back();
}

inline int64_t Rows(const ffi::AnyBuffer& buffer) {
  int64_t rows = 1;
  for (size_t i = 0; i + 1 < buffer.dimensions().size(); ++i) rows *= buffer.dimensions()[i];
  return rows;
}

// Calls `function` with a zero of the C++ type that `type` stands for.
template <typename Function>
ffi::Error WithFloatType(ffi::DataType type, Function function) {
  if (type == ffi::F32) return function(0.0f);
  if (type == ffi::F64) return function(0.0);
  return ffi::Error::InvalidArgument("only float32 and float64 are supported");
}

template <typename Kernel>
ffi::Error CallRmsNorm(ffi::AnyBuffer x, ffi::AnyBuffer scale, ffi::AnyBuffer y, double eps,
                       Kernel kernel) {
  if (y.element_type() != x.element_type() || y.element_count() != x.element_count()) {
    return ffi::Error::InvalidArgument("the result must be like x");
  }
  if (x.element_count() == 0) return ffi::Error::Success();
  if (scale.element_type() != x.element_type() || Width(scale) != Width(x) || Rows(scale) == 0 ||
      Rows(x) % Rows(scale) != 0) {
    return ffi::Error::InvalidArgument("scale must match the rows of x");
  }
  return WithFloatType(x.element_type(), [&](auto zero) {
    using T = decltype(zero);
    return kernel(RmsNormCall<T>{
        static_cast<const T*>(x.untyped_data()), static_cast<const T*>(scale.untyped_data()),
        static_cast<T*>(y.untyped_data()), Rows(x), Width(x), Rows(x) / Rows(scale), eps});
  });
}

template <typename Kernel>
ffi::Error CallHistogram(ffi::AnyBuffer indices, ffi::AnyBuffer weights, ffi::AnyBuffer totals,
                         Kernel kernel) {
  if (indices.element_type() != ffi::S32 || weights.element_type() != totals.element_type() ||
      Rows(weights) != Rows(indices) || Width(weights) != Width(indices) ||
      Rows(totals) != Rows(indices)) {
    return ffi::Error::InvalidArgument("expected int32 indices, with weights and totals to match");
  }
  if (totals.element_count() == 0) return ffi::Error::Success();
  return WithFloatType(weights.element_type(), [&](auto zero) {
    using T = decltype(zero);
    return kernel(HistogramCall<T>{static_cast<const int32_t*>(indices.untyped_data()),
                                   static_cast<const T*>(weights.untyped_data()),
                                   static_cast<T*>(totals.untyped_data()), Rows(indices),
                                   Width(indices), Width(totals)});
  });
}

// Both operations take two buffers and give one.
inline auto BindBuffers() {
  return ffi::Ffi::Bind().Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>();
}

}  // namespace jaxci

#endif  // KERNELS_CALLS_H_
