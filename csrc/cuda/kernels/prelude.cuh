// What every kernel stands on. A kernel is a struct with a `Params` type and a static `run`; compiler.cpp writes its
// entry point.
#pragma once

#include "cuda/kernels/params.h"

extern "C" {
__device__ pd::cuda::FaultSink fault_sink;
}

namespace pd {

__noinline__ void report_fault(Fault fault, i64 value, i64 limit) {
  if (atomicExch(fault_sink.claimed, 1) == 0) *fault_sink.record = {fault, value, limit};
}

namespace math {
// Good to 3 ulp. With a correctly rounded division, GELU on 16-bit floats is bound by arithmetic and not by memory.
PD_FN float sigmoid(float x) { return __fdividef(1, 1 + exp(-x)); }
}  // namespace math

namespace cuda {

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Either = typename Choice<kFirst, A, B>::Type;

template <class T>
inline constexpr bool is_inexact_type = is_float_type<T> || is_complex_type<T>;

// The type that sums of T are kept in.
template <class T>
using Wide = Either<is_half_type<T>, float, Either<is_inexact_type<T>, T, i64>>;

template <class T>
PD_FN T infinity() {
  return T(float_of(0x7f800000));
}

// exp() for a result that is rounded to Stored: a 16-bit float cannot tell the hardware's approximation from it.
template <class Stored, class T>
PD_FN T exp_for(T x) {
  if constexpr (is_half_type<Stored>)
    return __expf(x);
  else
    return math::exp(x);
}

// Every thread calls this before it touches memory, since a launch is allowed to overlap the end of the one before.
PD_FN void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

PD_FN i64 thread_index() { return i64(blockIdx.x) * kThreads + threadIdx.x; }

// V neighbouring elements. In memory they are aligned to their size, or to 16 bytes if that is less.
template <class T, int V>
struct Pack {
  static constexpr int kSize = V;
  T values[V];
  PD_FN T& operator[](int i) { return values[i]; }
  PD_FN const T& operator[](int i) const { return values[i]; }
};

// Moving whole words keeps the compiler from splitting an access by element.
template <int kBytes>
struct alignas(kBytes < 16 ? kBytes : 16) Words {
  Either<(kBytes >= 4), u32, Either<kBytes == 2, u16, u8>> words[(kBytes + 3) / 4];
};

template <class To, class From>
PD_FN To reinterpret(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <int V, class T>
PD_FN Pack<T, V> load(const T* data) {
  if constexpr (V == 1) {
    return {{*data}};
  } else {
    const auto words = *reinterpret_cast<const Words<sizeof(T) * V>*>(data);
    return reinterpret<Pack<T, V>>(words);
  }
}

template <class To, class From, int V>
PD_FN Pack<To, V> cast(const Pack<From, V>& from) {
#ifdef __CUDA_ARCH__
  // Narrowing two at a time keeps clear of the unit that exp and division queue for.
  if constexpr (is_half_type<To> && is_same<From, float> && V > 1) {
    u32 pairs[V / 2];
#pragma unroll
    for (int i = 0; i < V / 2; ++i) {
      if constexpr (is_same<To, Half>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pairs[i]) : "f"(from[2 * i + 1]), "f"(from[2 * i]));
      else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pairs[i]) : "f"(from[2 * i + 1]), "f"(from[2 * i]));
    }
    return reinterpret<Pack<To, V>>(pairs);
  }
#endif
  Pack<To, V> to;
#pragma unroll
  for (int i = 0; i < V; ++i) to[i] = convert<To>(from[i]);
  return to;
}

template <class T, class From, int V>
PD_FN void store(T* data, const Pack<From, V>& values) {
  if constexpr (V == 1)
    *data = convert<T>(values[0]);
  else
    *reinterpret_cast<Words<sizeof(T) * V>*>(data) = reinterpret<Words<sizeof(T) * V>>(cast<T>(values));
}

// use(fetch(i), i) for i = first, first + step, ... below last, with four fetches in flight.
template <class Fetch, class Use>
PD_FN void stream(i64 first, i64 last, i64 step, Fetch fetch, Use use) {
  i64 i = first;
#pragma unroll 1
  for (; i + 3 * step < last; i += 4 * step) {
    const decltype(fetch(i)) fetched[] = {fetch(i), fetch(i + step), fetch(i + 2 * step), fetch(i + 3 * step)};
#pragma unroll
    for (int k = 0; k < 4; ++k) use(fetched[k], i + k * step);
  }
#pragma unroll 1
  for (; i < last; i += step) use(fetch(i), i);
}

// Combines a value over each group of G neighbouring threads, and gives the result to all of them. G is a power of two
// up to 32, or the whole block. Every thread of the block must make the call.
template <int G, class T, class Combine>
PD_FN T across(T value, Combine combine) {
#pragma unroll
  for (int gap = (G < 32 ? G : 32) / 2; gap > 0; gap /= 2) value = combine(value, __shfl_xor_sync(~0u, value, gap));
  if constexpr (G > 32) {
    __shared__ T warps[G / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
#pragma unroll
    for (int warp = 1; warp < G / 32; ++warp) value = combine(value, warps[warp]);
  }
  return value;
}

template <int G, class T>
PD_FN T sum_across(T value) {
  return across<G>(value, [](T a, T b) { return a + b; });
}

// Passes over a NaN, which the sum of exponentials then picks up.
PD_FN float larger(float a, float b) { return fmaxf(a, b); }
PD_FN double larger(double a, double b) { return fmax(a, b); }

template <int G, class T>
PD_FN T max_across(T value) {
  return across<G>(value, [](T a, T b) { return larger(a, b); });
}

// What to subtract from scores before exp, given the largest so far: -inf minus -inf would be NaN.
template <class T>
PD_FN T shift_for(T top) {
  return top == -infinity<T>() ? T(0) : top;
}

}  // namespace cuda
}  // namespace pd
