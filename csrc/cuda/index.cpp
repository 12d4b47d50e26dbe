#include <bit>

#include "cuda/backend.h"
#include "cuda/layout.h"

namespace pd::cuda {
namespace {

Grid one_thread_each(const IndexParams& p) { return {ceil_div(p.outer * p.count * p.inner, kThreads)}; }

// Has `inner` count the widest units that the rows can be moved in, and returns their size.
int count_in_units(IndexParams& p, DType dtype) {
  const i64 row_bytes = p.inner * item_size(dtype);
  const int unit = alignment(16, p.x, p.out, row_bytes);
  p.inner = row_bytes / unit;
  return unit;
}

void sort_indices(Device& device, const IndexParams& source, DType index_dtype, i64 padded) {
  const auto launch = [&](i64 first_run, i64 first_gap, i64 last_run) {
    device.launch({"index.cuh", "SortIndices", index_dtype}, {ceil_div(padded, kSortChunk)},
                  SortParams{source, padded, first_run, first_gap, last_run});
  };
  launch(2, 1, std::min<i64>(padded, kSortChunk));
  for (i64 run = 2 * kSortChunk; run <= padded; run *= 2) {
    for (i64 gap = run / 2; gap >= kSortChunk / 2; gap /= 2) launch(run, gap, run);
  }
}

}  // namespace

void CudaBackend::take(const Array& x, const Array& index, bool wrap, const Array& out) {
  IndexParams p{x.data(), index.data(), out.data(), nullptr, x.shape[0], x.shape[1], index.numel(), x.shape[2], wrap};
  const int unit = count_in_units(p, x.dtype);
  device_.launch({"index.cuh", "Take", unit, index.dtype}, one_thread_each(p), p);
}

void CudaBackend::put(const Array& x, const Array& index, bool wrap, bool add, const Array& out) {
  IndexParams p{x.data(), index.data(), out.data(), nullptr, x.shape[0], out.shape[1], index.numel(), x.shape[2], wrap};
  // A narrower type would be rounded after each addition.
  const bool has_atomics = compute_dtype(x.dtype) == x.dtype && !is_complex(x.dtype);
  if (add && has_atomics && (is_integer(x.dtype) || !deterministic())) {
    return device_.launch({"index.cuh", "AddAtomically", x.dtype, index.dtype}, one_thread_each(p), p);
  }

  const i64 padded = std::bit_ceil(u64(p.count));
  const Array keys = Array::empty({padded, sizeof(SortKey)}, DType::UInt8, *this);
  p.keys = keys.data<SortKey>();
  sort_indices(device_, p, index.dtype, padded);
  if (add) return device_.launch({"index.cuh", "AddInOrder", x.dtype}, one_thread_each(p), p);
  const int unit = count_in_units(p, x.dtype);
  device_.launch({"index.cuh", "Put", unit}, one_thread_each(p), p);
}

}  // namespace pd::cuda
