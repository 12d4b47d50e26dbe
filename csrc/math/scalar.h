// The functions that the formulas of elementwise.def are written in, for each compute type.
#pragma once

#include "math/types.h"

#ifndef __CUDACC_RTC__
#include <math.h>

#include "math/approx_wide.h"
#endif

namespace pd::math {

// The host has forms of its own that vectorise: of some functions in float32, and of others in both widths.
#ifdef __CUDACC_RTC__
#define PD_OWN(name, libm_name) ::libm_name
#else
#define PD_OWN(name, libm_name) approx::name
#endif
#define PD_UNARY(name, narrow, wide)              \
  PD_FN float name(float x) { return narrow(x); } \
  PD_FN double name(double x) { return wide(x); }
#define PD_BINARY(name, narrow, wide)                         \
  PD_FN float name(float x, float y) { return narrow(x, y); } \
  PD_FN double name(double x, double y) { return wide(x, y); }
#define PD_LIBM(form, name) form(name, ::name##f, ::name)
#define PD_NARROW(form, name) form(name, PD_OWN(name, name##f), ::name)
#define PD_BOTH(form, name) form(name, PD_OWN(name, name##f), PD_OWN(name, name))
PD_LIBM(PD_UNARY, sqrt)
PD_LIBM(PD_UNARY, floor)
PD_LIBM(PD_UNARY, ceil)
PD_LIBM(PD_UNARY, trunc)
PD_LIBM(PD_UNARY, rint)
PD_LIBM(PD_UNARY, fabs)
PD_LIBM(PD_BINARY, fmod)
PD_LIBM(PD_BINARY, copysign)
PD_NARROW(PD_UNARY, log2)
PD_NARROW(PD_UNARY, log10)
PD_NARROW(PD_UNARY, sin)
PD_NARROW(PD_UNARY, cos)
PD_NARROW(PD_UNARY, tan)
PD_NARROW(PD_BINARY, hypot)
PD_BOTH(PD_UNARY, exp)
PD_BOTH(PD_UNARY, expm1)
PD_BOTH(PD_UNARY, log)
PD_BOTH(PD_UNARY, log1p)
PD_BOTH(PD_UNARY, sinh)
PD_BOTH(PD_UNARY, cosh)
PD_BOTH(PD_UNARY, tanh)
PD_BOTH(PD_UNARY, asinh)
PD_BOTH(PD_UNARY, acosh)
PD_BOTH(PD_UNARY, atanh)
PD_BOTH(PD_UNARY, erf)
PD_BOTH(PD_UNARY, asin)
PD_BOTH(PD_UNARY, acos)
PD_BOTH(PD_UNARY, atan)
PD_BOTH(PD_BINARY, pow)
PD_BOTH(PD_BINARY, atan2)
#undef PD_BOTH
#undef PD_NARROW
#undef PD_LIBM
#undef PD_BINARY
#undef PD_UNARY
#undef PD_OWN

template <class T>
concept Integer = is_same<T, i32> || is_same<T, i64>;

template <class T>
PD_FN T select(bool condition, T a, T b) {
  return condition ? a : b;
}
template <class T>
PD_FN T square(T x) {
  return x * x;
}
template <class T>
PD_FN T sign(T x) {
  return x > 0 ? T(1) : (x < 0 ? T(-1) : x);
}
// These two pass a NaN on, from either side.
template <class T>
PD_FN T maximum(T x, T y) {
  return (x > y) | (x != x) ? x : y;
}
template <class T>
PD_FN T minimum(T x, T y) {
  return (x < y) | (x != x) ? x : y;
}

// minimum(maximum(x, y), z), in a form that the compiler vectorises.
template <class T>
PD_FN T clip(T x, T y, T z) {
  return select((y != y) | (z != z), y + z, select(select(x < y, y, x) > z, z, select(x < y, y, x)));
}

template <class T>
PD_FN T abs(T x) {
  if constexpr (Integer<T>)
    return x < 0 ? -x : x;
  else
    return fabs(x);
}

template <Integer T>
PD_FN T floor(T x) {
  return x;
}
template <Integer T>
PD_FN T ceil(T x) {
  return x;
}
template <Integer T>
PD_FN T trunc(T x) {
  return x;
}
template <Integer T>
PD_FN T rint(T x) {
  return x;
}

template <class T>
PD_FN bool is_inf(T x) {
  if constexpr (is_complex_type<T>)
    return is_inf(x.re) || is_inf(x.im);
  else
    return (x == x) & (x - x != T(0));
}

template <Integer T>
PD_FN T copysign(T x, T y) {
  return (x < 0) == (y < 0) ? x : -x;
}

template <class T>
PD_FN bool sign_bit(T x) {
  return copysign(T(1), x) < 0;
}

// Division as in Python, where the remainder has the divisor's sign. `rest` is fmod(x, y).
template <class T>
PD_FN T remainder_from(T y, T rest) {
  return copysign((rest != 0) & ((rest < 0) != (y < 0)) ? rest + y : rest, y);
}
template <class T>
PD_FN T quotient_from(T x, T y, T rest) {
  // floor(x / y) would be one too high where the quotient rounds up to a whole number.
  return rint((x - rest) / y) - ((rest != 0) & ((rest < 0) != (y < 0)) ? T(1) : T(0));
}

template <class T>
PD_FN T remainder(T x, T y) {
  if constexpr (Integer<T>) {
    if (y == 0) report_fault(Fault::DivisionByZero, x, 0);
    return y == 0 || y == -1 ? 0 : remainder_from(y, x % y);  // The most negative number % -1 traps.
  } else {
    return remainder_from(y, fmod(x, y));
  }
}

template <class T>
PD_FN T trunc_divide(T x, T y) {
  if constexpr (Integer<T>) {
    if (y == 0) report_fault(Fault::DivisionByZero, x, 0);
    return y == 0 || y == -1 ? -x : x / y;
  } else {
    return trunc(x / y);
  }
}

template <class T>
PD_FN T floor_divide(T x, T y) {
  if constexpr (Integer<T>)
    return y == 0 || y == -1 ? trunc_divide(x, y) : x / y - (x % y != 0 && (x < 0) != (y < 0));
  else
    return y == 0 ? x / y : quotient_from(x, y, fmod(x, y));
}

template <Integer T>
PD_FN T gcd(T x, T y) {
  while (y != 0 && y != -1) {
    const T rest = x % y;
    x = y;
    y = rest;
  }
  return y == -1 ? 1 : abs(x);
}
template <Integer T>
PD_FN T lcm(T x, T y) {
  return x == 0 ? 0 : abs(trunc_divide(x, gcd(x, y)) * y);
}

// A count that is negative, or past the width, shifts every bit out.
template <Integer T>
PD_FN T shift_left(T x, T y) {
  constexpr T last = 8 * sizeof(T) - 1;
  return (y < 0) | (y > last) ? 0 : x << (y & last);
}
template <Integer T>
PD_FN T shift_right(T x, T y) {
  constexpr T last = 8 * sizeof(T) - 1;
  return x >> ((y < 0) | (y > last) ? last : y);
}

template <Integer T>
PD_FN T pow(T x, T y) {
  if (y < 0) report_fault(Fault::NegativePower, y, 0);
  T result = 1;
  for (; y > 0; y >>= 1, x *= x) {
    if (y & 1) result *= x;
  }
  return result;
}

template <class T>
PD_FN T sigmoid(T x) {
  return T(1) / (T(1) + exp(-x));
}

// log(1 + exp(-|x|)). Softplus is max(x, 0) plus this, which cannot overflow.
template <class T>
PD_FN T softplus_tail(T x) {
  const T e = exp(-fabs(x));
#ifdef __CUDACC_RTC__
  return log1p(e);
#else
  // It is 2 atanh(t / 2), whose series is short since t is at most 2 / 3.
  const T t = e / approx::mad(e, T(0.5), T(1)), s = T(0.25) * t * t;
  T series = 0;
#pragma GCC unroll 16
  for (int k = is_same<T, float> ? 7 : 15; k > 0; --k) series = approx::mad(series, s, T(1) / (2 * k + 1));
  return approx::mad(t * s, series, t);
#endif
}

template <class T>
PD_FN T logaddexp(T x, T y) {
  return maximum(x, y) + softplus_tail(x == y ? T(0) : x - y);
}

}  // namespace pd::math
