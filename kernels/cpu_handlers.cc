// The XLA FFI handlers for the CPU.

#include "kernels/calls.h"
#include "kernels/cpu.h"

namespace jaxci {
namespace {

ffi::Error RmsNorm(ffi::AnyBuffer x, ffi::AnyBuffer scale, ffi::Result<ffi::AnyBuffer> y,
                   double eps) {
  return CallRmsNorm(x, scale, *y, eps, [](auto call) {
    for (int64_t row = 0; row < call.rows; ++row) {
      cpu::RmsNormRow(call.x + row * call.width,
                      call.scale + row / call.rows_per_scale * call.width,
                      call.y + row * call.width, call.width, call.eps);
    }
    return ffi::Error::Success();
  });
}

ffi::Error Histogram(ffi::AnyBuffer indices, ffi::AnyBuffer weights,
                     ffi::Result<ffi::AnyBuffer> totals) {
  return CallHistogram(indices, weights, *totals, [](auto call) {
    for (int64_t row = 0; row < call.rows; ++row) {
      cpu::HistogramRow(call.indices + row * call.width, call.weights + row * call.width,
                        call.totals + row * call.bins, call.width, call.bins);
    }
    return ffi::Error::Success();
  });
}

}  // namespace
}  // namespace jaxci

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxci_rms_norm, jaxci::RmsNorm,
                              jaxci::BindBuffers().Attr<double>("eps"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxci_histogram, jaxci::Histogram, jaxci::BindBuffers());
