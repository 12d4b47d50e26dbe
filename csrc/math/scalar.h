// The functions that the formulas of elementwise.def are written in, for each compute type.
#pragma once

#include "math/types.h"

#ifndef __CUDACC_RTC__
#include <math.h>

#include "math/approx.h"
#endif

namespace pd::math {

#define PD_LIBM(name)                                \
  PD_FN float name(float x) { return ::name##f(x); } \
  PD_FN double name(double x) { return ::name(x); }
PD_LIBM(sqrt)
PD_LIBM(tan)
PD_LIBM(sinh)
PD_LIBM(cosh)
PD_LIBM(floor)
PD_LIBM(ceil)
PD_LIBM(trunc)
PD_LIBM(rint)
PD_LIBM(fabs)
#ifndef __CUDACC_RTC__
#undef PD_LIBM
#define PD_LIBM(name)                                   \
  PD_FN float name(float x) { return approx::name(x); } \
  PD_FN double name(double x) { return ::name(x); }
#endif
PD_LIBM(exp)
PD_LIBM(log)
PD_LIBM(tanh)
PD_LIBM(erf)
PD_LIBM(expm1)
PD_LIBM(log1p)
PD_LIBM(sin)
PD_LIBM(cos)
#undef PD_LIBM

#define PD_LIBM(name)                                            \
  PD_FN float name(float x, float y) { return ::name##f(x, y); } \
  PD_FN double name(double x, double y) { return ::name(x, y); }
PD_LIBM(fmod)
PD_LIBM(hypot)
PD_LIBM(atan2)
PD_LIBM(copysign)
#ifdef __CUDACC_RTC__
PD_LIBM(pow)
#else
PD_FN float pow(float x, float y) { return approx::pow(x, y); }
PD_FN double pow(double x, double y) { return ::pow(x, y); }
#endif
#undef PD_LIBM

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
    return x == x && x - x != T(0);
}

// The sign of the result is the divisor's, as in Python.
template <class T>
PD_FN T remainder(T x, T y) {
  T rest;
  if constexpr (Integer<T>) {
    if (y == 0) report_fault(Fault::DivisionByZero, x, 0);
    rest = y == 0 || y == -1 ? 0 : x % y;  // The most negative number % -1 traps.
  } else {
    rest = fmod(x, y);
  }
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class T>
PD_FN T floor_divide(T x, T y) {
  if constexpr (Integer<T>) {
    if (y == 0) report_fault(Fault::DivisionByZero, x, 0);
    return y == 0 || y == -1 ? -x : x / y - (x % y != 0 && (x < 0) != (y < 0));
  } else {
    // floor(x / y) would be one too high where the quotient rounds up to a whole number.
    const T rest = fmod(x, y);
    return y == 0 ? x / y : rint((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));
  }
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
PD_FN T conj(T x) {
  if constexpr (is_complex_type<T>)
    return T(x.re, -x.im);
  else
    return x;
}
template <class T>
PD_FN Complex<T> exp(Complex<T> x) {
  const T radius = exp(x.re);
  return {radius * cos(x.im), x.im == 0 ? x.im : radius * sin(x.im)};
}
template <class T>
PD_FN Complex<T> log(Complex<T> x) {
  return {log(hypot(x.re, x.im)), atan2(x.im, x.re)};
}
template <class T>
PD_FN Complex<T> sqrt(Complex<T> x) {
  const T larger = sqrt(hypot(x.re, x.im) / 2 + fabs(x.re) / 2);
  if (larger == 0) return {0, x.im};
  const T smaller = fabs(x.im) / (2 * larger);
  return x.re >= 0 ? Complex<T>(larger, copysign(smaller, x.im)) : Complex<T>(smaller, copysign(larger, x.im));
}
template <class T>
PD_FN Complex<T> sin(Complex<T> x) {
  return {sin(x.re) * cosh(x.im), cos(x.re) * sinh(x.im)};
}
template <class T>
PD_FN Complex<T> cos(Complex<T> x) {
  return {cos(x.re) * cosh(x.im), -sin(x.re) * sinh(x.im)};
}
// By the addition formula, which cannot overflow as sinh / cosh does.
template <class T>
PD_FN Complex<T> tanh(Complex<T> x) {
  const T a = tanh(x.re), b = tan(x.im);
  return Complex<T>(a, b) / Complex<T>(1, a * b);
}
template <class T>
PD_FN Complex<T> tan(Complex<T> x) {
  const Complex<T> turned = tanh(Complex<T>(-x.im, x.re));
  return {turned.im, -turned.re};
}
template <class T>
PD_FN Complex<T> pow(Complex<T> x, Complex<T> y) {
  if (y == T(0)) return T(1);
  return x == T(0) && y.re > 0 ? Complex<T>(0) : exp(y * log(x));
}

template <class T>
PD_FN T sigmoid(T x) {
  return T(1) / (T(1) + exp(-x));
}

}  // namespace pd::math
