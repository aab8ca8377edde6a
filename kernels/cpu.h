// The kernels on the CPU, free of XLA so that a benchmark can call them.

#ifndef KERNELS_CPU_H_
#define KERNELS_CPU_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace jaxci::cpu {

// y = x / sqrt(mean(x^2) + eps) * scale, for one row of `width` elements.
template <typename T>
void RmsNormRow(const T* x, const T* scale, T* y, int64_t width, double eps) {
  double squares = 0;
  for (int64_t i = 0; i < width; ++i) squares += static_cast<double>(x[i]) * x[i];
  const T inverse = static_cast<T>(1 / std::sqrt(squares / width + eps));
  for (int64_t i = 0; i < width; ++i) y[i] = x[i] * inverse * scale[i];
}

// Adds each weight to the bin that its index names. Indices out of range are dropped.
template <typename T>
void HistogramRow(const int32_t* indices, const T* weights, T* totals, int64_t width,
                  int64_t bins) {
  std::fill_n(totals, bins, T{0});
  for (int64_t i = 0; i < width; ++i) {
    if (indices[i] >= 0 && indices[i] < bins) totals[indices[i]] += weights[i];
  }
}

}  // namespace jaxci::cpu

#endif  // KERNELS_CPU_H_
