#include <cstring>

#include "cpu/backend.h"
#include "cpu/block.h"
#include "cpu/pool.h"

namespace pd::cpu {
namespace {

// The index as int64 from 0 up. It is checked whole, so that a bad one leaves the output untouched.
const i64* checked_positions(const Array& index, i64 size, bool wrap, Workspace& workspace) {
  const i64 count = index.numel();
  i64* positions = workspace.take<i64>(count);
  for (i64 j = 0; j < count; ++j) {
    const i64 value = index_at(index, j);
    positions[j] = wrap && value < 0 ? value + size : value;
    if (positions[j] < 0 || positions[j] >= size) report_fault(Fault::IndexOutOfRange, value, size);
  }
  return positions;
}

// Calls f with the size of a slice, as a constant where that makes copying it one instruction.
template <class F>
void with_slice_bytes(i64 bytes, const F& f) {
  if (bytes == 4) return f(std::integral_constant<i64, 4>());
  if (bytes == 8) return f(std::integral_constant<i64, 8>());
  f(bytes);
}

// Calls write(slice of x, slice of out) in the index's order. Each slice of out belongs to one thread.
template <class Write>
void scatter(const Array& x, const i64* positions, const Array& out, const Write& write) {
  const i64 count = x.shape[1], size = out.shape[1], slices = out.shape[0] * size;
  const int shares = std::min<i64>(share_count(x.numel()), x.shape[2] < 16 ? x.shape[0] : slices);
  for_shares(shares, [&](int share) {
    const i64 first = share_start(slices, share, shares), last = share_start(slices, share + 1, shares);
    for (i64 outer = first / size; outer * size < last; ++outer) {
      for (i64 j = 0; j < count; ++j) {
        const i64 target = outer * size + positions[j];
        if (target >= first && target < last) write(outer * count + j, target);
      }
    }
  });
}

}  // namespace

void CpuBackend::take(const Array& x, const Array& index, bool wrap, const Array& out) {
  const i64 size = x.shape[1], count = out.shape[1];
  Workspace workspace;
  const i64* positions = checked_positions(index, size, wrap, workspace);
  with_slice_bytes(x.shape[2] * item_size(x.dtype), [&](auto bytes) {
    for_ranges(out.shape[0] * count, x.shape[2] + 4, [&](i64 first, i64 last) {
      const char* source = x.data<char>() + first / count * size * bytes;
      char* target = out.data<char>();
      for (i64 slice = first, j = first % count; slice < last; ++slice) {
        std::memcpy(target + slice * bytes, source + positions[j] * bytes, bytes);
        if (++j == count) j = 0, source += size * bytes;
      }
    });
  });
}

void CpuBackend::put(const Array& x, const Array& index, bool wrap, bool add, const Array& out) {
  if (const DType compute = compute_dtype(out.dtype); add && compute != out.dtype) {
    const Array sums = converted(out, compute);
    put(converted(x, compute), index, wrap, add, sums);
    return copy(sums, out);
  }
  Workspace workspace;
  const i64* positions = checked_positions(index, out.shape[1], wrap, workspace);
  const char* source = x.data<char>();
  char* target = out.data<char>();
  const i64 inner = x.shape[2], slice_bytes = inner * item_size(x.dtype);
  if (add) {
    const MapLoop sum = loops().map[int(Row::add)][0][int(out.dtype)];
    return scatter(x, positions, out, [=](i64 from, i64 to) {
      const void* terms[] = {target + to * slice_bytes, source + from * slice_bytes};
      sum(terms, target + to * slice_bytes, inner);
    });
  }
  with_slice_bytes(slice_bytes, [&](auto bytes) {
    scatter(x, positions, out,
            [=](i64 from, i64 to) { std::memcpy(target + to * bytes, source + from * bytes, bytes); });
  });
}

}  // namespace pd::cpu
