// The widest vector of the instruction set being compiled, PD_ISA.
//
// Code in this folder calls only its own functions, PD_FN ones and the C library: see CMakeLists.txt.
#pragma once

#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "math/scalar.h"

namespace pd::cpu::PD_ISA {

#if defined(__AVX512F__)
inline constexpr int kVecBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVecBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVecBytes = 16, kRegisters = 32;
#else
inline constexpr int kVecBytes = 16, kRegisters = 16;
#endif

template <class T, int bytes = kVecBytes>
struct VecOf {
  typedef T Type __attribute__((vector_size(bytes)));
  typedef T Unaligned __attribute__((vector_size(bytes), aligned(sizeof(T)), may_alias));
};
template <class T>
using Vec = typename VecOf<T>::Type;
template <class T>
inline constexpr int kLanes = kVecBytes / sizeof(T);
template <class T>
inline constexpr T kInfinity = __builtin_inf();

PD_FN i64 least(i64 a, i64 b) { return a < b ? a : b; }

template <class T>
PD_FN Vec<T> splat(T x) {
  return x - Vec<T>{};
}

// 0, 1, 2 and so on.
template <class T>
PD_FN Vec<T> lane_numbers() {
  Vec<T> numbers{};
  for (int i = 0; i < kLanes<T>; ++i) numbers[i] = i;
  return numbers;
}

template <class T>
PD_FN Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VecOf<T>::Unaligned*>(from);
}
template <class T>
PD_FN void store(T* to, Vec<T> values) {
  *reinterpret_cast<typename VecOf<T>::Unaligned*>(to) = values;
}

// These two touch only the first `count` lanes' memory, from none to all. The other lanes load as zero.
template <class T>
PD_FN Vec<T> load(const T* from, int count) {
#if defined(__AVX512F__)
  return Vec<T>(_mm512_maskz_loadu_ps((1u << count * sizeof(T) / 4) - 1, from));
#elif defined(__AVX2__)
  return Vec<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(lane_numbers<T>() < T(count))));
#else
  Vec<T> values{};
  for (int i = 0; i < kLanes<T>; ++i) values[i] = i < count ? from[i] : 0;
  return values;
#endif
}
template <class T>
PD_FN void store(T* to, Vec<T> values, int count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count * sizeof(T) / 4) - 1, __m512(values));
#elif defined(__AVX2__)
  _mm256_maskstore_ps(reinterpret_cast<float*>(to), __m256i(lane_numbers<T>() < T(count)), __m256(values));
#else
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) to[i] = values[i];
  }
#endif
}

// One vector's place in a row. The last may be partial.
template <class T, bool partial>
struct Place {
  i64 at;
  int count;

  PD_FN Vec<T> get(const T* row) const { return partial ? load(row + at, count) : load(row + at); }
  PD_FN void set(T* row, Vec<T> values) const { partial ? store(row + at, values, count) : store(row + at, values); }
  // `values`, with `filler` past the end of the row.
  PD_FN Vec<T> pad(Vec<T> values, T filler) const {
    return partial ? (lane_numbers<T>() < T(count) ? values : splat(filler)) : values;
  }
};

// Calls f(place) along elements `first` to `last` of a row.
template <class T, class F>
PD_FN void for_vectors(i64 first, i64 last, F f) {
  for (; first + kLanes<T> <= last; first += kLanes<T>) f(Place<T, false>{first, kLanes<T>});
  if (first < last) f(Place<T, true>{first, int(last - first)});
}

// Lane i of the result is lane pick(i) of a and b laid end to end.
template <auto pick, class V>
PD_FN V shuffle(V a, V b) {
  return [&]<int... i>(std::integer_sequence<int, i...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, pick(i)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){pick(i)...});
#endif
  }(std::make_integer_sequence<int, sizeof a / sizeof a[0]>{});
}

template <int distance>
constexpr int partner(int lane) {
  return lane ^ distance;
}

// Combines all lanes, in a tree.
template <class T, int distance = kLanes<T> / 2, class F>
PD_FN T fold_lanes(Vec<T> values, F combine) {
  if constexpr (distance == 0) {
    return values[0];
  } else {
    return fold_lanes<T, distance / 2>(combine(values, shuffle<partner<distance>>(values, values)), combine);
  }
}

// The sum of term(place) along a row. Summing in blocks keeps the error small in long rows.
template <class T, class F>
PD_FN T sum_vectors(i64 n, F term) {
  constexpr i64 kBlock = 128 * kLanes<T>;
  Vec<T> total{};
  for (i64 first = 0; first < n; first += kBlock) {
    Vec<T> block{};
    const i64 last = least(first + kBlock, n);
    i64 at = first;
    // Four terms at a time, or each addition would wait for the one before.
    for (; at + 4 * kLanes<T> <= last; at += 4 * kLanes<T>) {
      Vec<T> terms[4];
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) terms[k] = term(Place<T, false>{at + k * kLanes<T>, kLanes<T>});
      block += (terms[0] + terms[1]) + (terms[2] + terms[3]);
    }
    for_vectors<T>(at, last, [&](auto place) { block += place.pad(term(place), 0); });
    total += block;
  }
  return fold_lanes<T>(total, [](Vec<T> a, Vec<T> b) { return a + b; });
}

// The upper half of each lane is the bfloat16 nearest to x.
PD_FN Vec<u32> rounded_to_bfloat16(Vec<float> x) {
  const Vec<u32> bits = Vec<u32>(x);
  return x != x ? splat<u32>(0x7fc00000) : bits + 0x7fff + (bits >> 16 & 1);
}

// Gives b where either is NaN.
template <class V>
PD_FN V larger(V a, V b) {
  return a > b ? a : b;
}

// exp(x) for x <= 0, as softmax needs it. What would be subnormal in float32 is zero, which spares the products that
// follow a slow path in the processor.
PD_FN Vec<float> decay(Vec<float> x) {
  const math::approx::ExpParts parts(x);
  const Vec<float> scale = Vec<float>((Vec<u32>(parts.rounded) << 23) + 0x3f800000);
  return x < -87.f ? Vec<float>{} : parts.rest * scale + scale;
}
PD_FN Vec<double> decay(Vec<double> x) {
  double lanes[kLanes<double>];
  store(lanes, x);
#pragma GCC unroll 1
  for (double& lane : lanes) lane = math::exp(lane);
  return load(lanes);
}

}  // namespace pd::cpu::PD_ISA
