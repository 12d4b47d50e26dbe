// Finding places: of values in sorted rows, and of the true elements of a mask.
#include <bit>

#include "cpu/backend.h"
#include "cpu/mask_words.h"
#include "math/order.h"

namespace pd::cpu {
namespace {

// As math::place_in(), for several values at a time, so that the steps of one fill the waits of the others.
template <class T, bool kRight>
void find_places(const T* row, i64 n, const T* values, i64 count, i64* out) {
  constexpr int kTogether = 8;
  using Key = decltype(math::order_key(T()));
  const auto search = [&]<class Item>(const Item* items) {
    const auto precedes = [](Item item, Key key) {
      return kRight ? math::order_key(item) <= key : math::order_key(item) < key;
    };
    for (; count >= kTogether; count -= kTogether, values += kTogether, out += kTogether) {
      Key keys[kTogether];
      i64 firsts[kTogether] = {};
      for (int i = 0; i < kTogether; ++i) keys[i] = math::order_key(values[i]);
      for (i64 rest = n; rest > 1; rest -= rest / 2) {
#pragma GCC unroll 8
        for (int i = 0; i < kTogether; ++i)
          firsts[i] += rest / 2 & -i64(precedes(items[firsts[i] + rest / 2], keys[i]));
      }
#pragma GCC unroll 8
      for (int i = 0; i < kTogether; ++i) out[i] = firsts[i] + precedes(items[firsts[i]], keys[i]);
    }
  };
  if (is_float_type<T> && count >= n) {
    Workspace workspace;
    Key* const keys = workspace.take<Key>(n);
    std::transform(row, row + n, keys, [](T x) { return math::order_key(x); });
    search(keys);
  } else {
    search(row);
  }
  for (i64 i = 0; i < count; ++i) out[i] = math::place_in(row, n, values[i], kRight);
}

// Writes the coordinates of the bits that are set in words `first` to `last`. Axes are 0 if not known at compile time.
template <int kAxes>
void write_coordinates(const u64* words, i64 first, i64 last, const Dims& shape, i64* __restrict out) {
  const int axes = kAxes ? kAxes : shape.size();
  const i64 length = shape.back();
  i64 row[kAxes ? kAxes : kMaxDims] = {}, row_start = 0;
  for (i64 word = first; word < last; ++word) {
    for (u64 bits = words[word]; bits; bits &= bits - 1, out += axes) {
      const i64 at = 64 * word + std::countr_zero(bits);
      if (axes > 1 && at - row_start >= length) {
        i64 rest = at / length;
        row_start = rest * length;
        for (int axis = axes - 2; axis > 0; rest /= shape[axis--]) row[axis] = rest % shape[axis];
        row[0] = rest;
      }
      for (int axis = 0; axis < axes - 1; ++axis) out[axis] = row[axis];
      out[axes - 1] = at - row_start;
    }
  }
}

}  // namespace

void CpuBackend::search(const Array& sorted, const Array& values, bool right, const Array& out) {
  const i64 n = sorted.shape[1], m = values.shape[1];
  visit(values.dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (!is_complex_type<T>) {
      for_ranges(values.numel(), 32, [&](i64 first, i64 last) {
        for (i64 row = first / m; first < last; ++row) {
          const i64 end = std::min(last, (row + 1) * m);
          const auto find = right ? find_places<T, true> : find_places<T, false>;
          find(sorted.data<T>() + row * n, n, values.data<T>() + first, end - first, out.data<i64>() + first);
          first = end;
        }
      });
    }
  });
}

Array CpuBackend::nonzero(const Array& mask) {
  const MaskWords chosen(mask);
  const int axes = mask.ndim();
  const Array out = Array::empty({chosen.total(), axes}, DType::Int64, *this);
  if (out.numel() == 0) return out;
  const auto write = axes == 1 ? write_coordinates<1> : (axes == 2 ? write_coordinates<2> : write_coordinates<0>);
  chosen.in_parallel([&](const u64* words, i64 first, i64 last, i64 before) {
    write(words, first, last, mask.shape, out.data<i64>() + before * axes);
  });
  return out;
}

}  // namespace pd::cpu
