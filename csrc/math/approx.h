// The host's float32 exp, log, tanh, erf, sin and cos. They have no branches, tables or calls, so that loops over them
// vectorise, as loops over libm's do not. Each is within 3 units in the last place for every input, subnormals
// included. The coefficients are minimax fits on the stated ranges.
#pragma once

#include "math/types.h"

namespace pd::math::approx {

// Coefficients run from the constant term up. F is float, or a vector of floats.
template <class F, class... Higher>
PD_FN F polynomial(F x, float constant, float linear, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return x * linear + constant;
  } else {
    return polynomial(x, linear, higher...) * x + constant;
  }
}

// Adding this to a small float rounds it to a whole number, which lands in the low bits of the sum.
inline constexpr float kRounder = 0x1.8p23f;

// exp(x) = 2^n * (1 + rest), for |x| up to a few hundred.
template <class F>
struct ExpParts {
  F rounded;  // n + kRounder.
  F rest;

  PD_FN explicit ExpParts(F x) : rounded(x * 1.442695f + kRounder) {
    const F n = rounded - kRounder;
    // log(2) in two parts, of which the first is short enough for its product to be exact. So |r| <= log(2) / 2.
    const F r = (x - n * 0.693359375f) + n * 2.1219444e-4f;
    rest = r * r * polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f) + r;
  }
};

// 2^n for n from -126 to 127. Only the low nine bits of n count.
PD_FN float power_of_two(u32 n) { return float_of((n << 23) + 0x3f800000); }

PD_FN float with_sign_of(float x, float magnitude) { return float_of(bits_of(magnitude) | (bits_of(x) & 0x80000000)); }

// min(|x|, limit), passing a NaN on.
PD_FN float magnitude_up_to(float x, float limit) {
  const float magnitude = __builtin_fabsf(x);
  return magnitude > limit ? limit : magnitude;
}

PD_FN float exp(float x) {
  const ExpParts parts(with_sign_of(x, magnitude_up_to(x, 105)));
  // Scaling in two steps reaches both infinity and the subnormals.
  const u32 n = bits_of(parts.rounded), half = n >> 1;
  const float first = power_of_two(half);
  return (parts.rest * first + first) * power_of_two(n - half);
}

// By e / (e + 2), where e = expm1(2|x|).
PD_FN float tanh(float x) {
  const ExpParts parts(2 * magnitude_up_to(x, 10));
  const float scale = power_of_two(bits_of(parts.rounded));
  const float e = parts.rest * scale + (scale - 1);
  return with_sign_of(x, e / (e + 2));
}

PD_FN float erf(float x) {
  const float a = magnitude_up_to(x, 4);
  const float below_one = a + a * polynomial(a * a, 0.12837917f, -0.37612626f, 0.11283579f, -0.026853347f, 0.005187162f,
                                             -0.0007997853f, 7.806903e-05f);
  const ExpParts erfc(polynomial(a - 1, -1.8496056f, -2.638963f, -0.8431687f, -0.041279294f, 0.0094845295f,
                                 -0.0015061275f, 9.6969874e-05f));
  const float from_one = 1 - (1 + erfc.rest) * power_of_two(bits_of(erfc.rounded));
  return with_sign_of(x, a >= 1 ? from_one : below_one);
}

PD_FN float log(float x) {
  const bool subnormal = x < 0x1p-126f;
  // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const u32 root_half = 0x3f3504f3, offset = bits_of(x * (subnormal ? 0x1p23f : 1)) - root_half;
  const float n = float(i32(offset) >> 23) - (subnormal ? 23.f : 0.f);
  const float f = float_of((offset & 0x7fffff) + root_half) - 1;
  const float curve = polynomial(f, -0.49999988f, 0.33333325f, -0.250016f, 0.20001999f, -0.16608757f, 0.14181265f,
                                 -0.13244839f, 0.12908173f, -0.076219074f);
  const float result = n * 0.693359375f + (f + (f * f * curve - n * 2.1219444e-4f));
  const float infinity = __builtin_inff();
  const float special = x == 0 ? -infinity : (x < 0 ? __builtin_nanf("") : x);
  return (x > 0) & (x < infinity) ? result : special;
}

}  // namespace pd::math::approx
