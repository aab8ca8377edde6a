// The throughput of the CPU kernels on one row.

#include <vector>

#include "benchmark/benchmark.h"
#include "kernels/cpu.h"

namespace {

void RmsNorm(benchmark::State& state) {
  const int64_t width = state.range(0);
  std::vector<float> x(width, 0.5f), scale(width, 2.0f), y(width);
  for (auto _ : state) {
    benchmark::DoNotOptimize(x.data());
    jaxci::cpu::RmsNormRow(x.data(), scale.data(), y.data(), width, 1e-6);
    benchmark::DoNotOptimize(y.data());
    benchmark::ClobberMemory();
  }
  state.SetItemsProcessed(state.iterations() * width);
}
BENCHMARK(RmsNorm)->Arg(1024)->Arg(65536);

void Histogram(benchmark::State& state) {
  const int64_t width = 65536, bins = state.range(0);
  std::vector<int32_t> indices(width);
  for (int64_t i = 0; i < width; ++i) indices[i] = i * 7919 % bins;
  std::vector<float> weights(width, 1.0f), totals(bins);
  for (auto _ : state) {
    jaxci::cpu::HistogramRow(indices.data(), weights.data(), totals.data(), width, bins);
    benchmark::DoNotOptimize(totals.data());
    benchmark::ClobberMemory();
  }
  state.SetItemsProcessed(state.iterations() * width);
}
BENCHMARK(Histogram)->Arg(16)->Arg(4096);

}  // namespace

BENCHMARK_MAIN();
