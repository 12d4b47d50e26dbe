// The gamma and Bessel functions, sinc and the inverse of erf, in float32 and float64. But for polygamma they have no
// branches, so that loops over them vectorise. DLMF is the Digital Library of Mathematical Functions.
#pragma once

#include "math/scalar.h"

namespace pd::math {

#ifdef __CUDACC_RTC__
#define PD_UNROLLED _Pragma("unroll")
template <class T>
PD_FN T mad(T a, T b, T c) {
  return a * b + c;
}
#else
#define PD_UNROLLED _Pragma("GCC unroll 64")
using approx::mad;
#endif

// The sum of terms[k] times Chebyshev's polynomial k at t, from -1 to 1. Float32 needs only the first `narrow` terms.
// Each series below is the expansion of the function that its comment names.
template <int narrow, class T, class... Terms>
PD_FN T chebyshev(T t, Terms... given) {
  const T terms[] = {T(given)...};
  constexpr int count = is_same<T, float> ? narrow : sizeof...(given);
  // Clenshaw's recurrence, for the even and the odd terms side by side, since each step waits for the one before.
  const T twice = mad(4 * t, t, T(-2));
  T last[2] = {}, before[2] = {};
  PD_UNROLLED
  for (int k = count - 1; k > 0; --k) {
    const T next = k + 2 >= count ? terms[k] : mad(twice, last[k & 1], terms[k] - before[k & 1]);
    before[k & 1] = last[k & 1];
    last[k & 1] = next;
  }
  return terms[0] + mad(t, last[1] - before[1], mad(twice / 2, last[0], -before[0]));
}

// terms[0] + terms[1] x + ..., of which float32 takes the first `narrow`.
template <int narrow, class T, class... Higher>
PD_FN T power_series(T x, double constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0 || (narrow == 1 && is_same<T, float>))
    return T(constant);
  else
    return mad(power_series<narrow - 1>(x, higher...), x, T(constant));
}

// sin(pi r) / pi, for r from -1/2 to 1/2.
template <class T>
PD_FN T half_wave(T r) {
  const T s = r * r * T(9.869604401089358);
  return mad(
      r * s,
      power_series<6>(s, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800, 1. / 6227020800,
                      -1. / 1307674368000, 1. / 355687428096000, -1. / 121645100408832e3, 1. / 5109094217170944e4),
      r);
}

template <class T>
PD_FN T sinc(T x) {
  const T whole = rint(x), quotient = half_wave(x - whole) / x;
  return select(x == 0, T(1), select(rint(whole / 2) * 2 == whole, quotient, -quotient));
}

// From here on the asymptotic series (DLMF 5.11.1, 5.11.2 and 5.15.8) are exact to rounding.
template <class T>
inline constexpr int kFarGamma = is_same<T, float> ? 4 : 10;

// Small a is brought by the recurrence next to 2, where the series keeps the digits of the zeros at 1 and 2.
template <class T>
PD_FN T positive_lgamma(T a) {
  const T whole = rint(a), t = a - whole;
  const bool far = a >= kFarGamma<T>;
  T product = select(whole == 0, mad(a, a, a), select(whole == 1, a, T(1)));
  PD_UNROLLED
  for (int k = 2; k < kFarGamma<T>; ++k) product *= select(k < whole, t + k, T(1));
  const T logarithm = log(select(far, a, product));
  // lgamma(2 + t) / t.
  const T slope = chebyshev<9>(2 * t, 0.41418612492156676, 0.16322170068760064, -0.008658972394126285,
                               0.000672751572600148, -6.1395569636282e-05, 6.110065797004e-06, -6.41000303383e-07,
                               6.9622426928e-08, -7.747248734e-09, 8.77407514e-10, -1.00702669e-10, 1.1678602e-11,
                               -1.365687e-12, 1.60794e-13, -1.904e-14, 2.265e-15, -2.71e-16, 3.2e-17);
  const T step = 1 / a, series = power_series<4>(step * step, 1. / 12, -1. / 360, 1. / 1260, -1. / 1680, 1. / 1188,
                                                 -691. / 360360, 1. / 156);
  return select(far, mad(a - T(0.5), logarithm - 1, mad(series, step, T(0.4189385332046728))),
                mad(t, slope, select(whole < 2, -logarithm, logarithm)));
}

// Negative x is reflected (DLMF 5.5.3), here and in the derivatives.
template <class T>
PD_FN T lgamma(T x) {
  const T positive = positive_lgamma(select(x < 0, 1 - x, x)), wave = fabs(half_wave(x - rint(x)));
  return select((x <= 0) & (x == rint(x)), T(float_of(0x7f800000)), select(x < 0, -log(wave) - positive, positive));
}

// As positive_lgamma, with a series from 1 to 2 that keeps the digits of the zero there.
template <class T>
PD_FN T positive_digamma(T a) {
  const T whole = floor(a), t = a - whole, y = select(whole == 1, a, 1 + t);
  // The recurrence's terms, as one fraction.
  T above = select(whole == 0, T(-1), T(0)), below = select(whole == 0, a, T(1));
  PD_UNROLLED
  for (int k = 1; k < kFarGamma<T>; ++k) {
    const T factor = select(k < whole, t + k, T(1));
    above = mad(above, factor, select(k < whole, below, T(0)));
    below *= factor;
  }
  constexpr T zero = 1.4616321449683622, zero_rest = (1.4616321449683622 - zero) + 9.549995429965697e-17;
  // digamma(y) y / (y - zero).
  const T slope =
      chebyshev<8>(2 * t - 1, 1.4185893690786895, 0.15953122547479942, -0.008042692365665072, 0.000581825272033219,
                   -4.8654508852576e-05, 4.379169553512e-06, -4.10942274726e-07, 3.9549994402e-08, -3.867676914e-09,
                   3.82181939e-10, -3.802703e-11, 3.801384e-12, -3.8122e-13, 3.8315e-14, -3.857e-15, 3.89e-16);
  const T step = 1 / select(a < kFarGamma<T>, y, a), near = mad((y - zero - zero_rest) * slope, step, above / below);
  const T series =
      power_series<4>(step * step, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12);
  return select(a < kFarGamma<T>, near, log(a) - mad(series, step, T(0.5)) * step);
}

template <class T>
PD_FN T digamma(T x) {
  const T positive = positive_digamma(select(x < 0, 1 - x, x));
  const T r = x - rint(x), cotangent = T(3.141592653589793) * half_wave(T(0.5) - fabs(r)) / half_wave(r);
  return select(x < 0, select(r == 0, T(float_of(0x7fc00000)), positive - cotangent), positive);
}

// The derivative of digamma.
template <class T>
PD_FN T trigamma(T x) {
  const T a = select(x < 0, 1 - x, x), step = 1 / (a + kFarGamma<T>);
  T sum = step * mad(step,
                     mad(step,
                         power_series<5>(step * step, 1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730,
                                         7. / 6, -3617. / 510),
                         T(0.5)),
                     T(1));
  PD_UNROLLED
  for (int k = kFarGamma<T> - 1; k > 0; --k) sum += 1 / square(a + k);
  const T pole = square(1 / select(x < 0, half_wave(x - rint(x)), a));
  return select(x < 0, pole - (sum + 1 / square(a)), pole + sum);
}

PD_FN double pow_by_squares(double base, int n) {
  double result = 1;
  for (; n; n >>= 1, base *= base) result *= n & 1 ? base : 1;
  return result;
}

// n! times the sum of 1 / (x + k)^(n + 1) over k from 0, for x of 0 or more. Terms are taken relative to the first,
// and the factorial a step at a time, so that nothing overflows unless the result does.
PD_FN double scaled_zeta(int n, double x) {
  if (x == 0 || is_inf(x)) return 1 / fabs(x);
  double sum = 0, y = x;
  for (int k = 1; y < 12 + 2 * n; y = x + k++) sum += pow_by_squares(x / y, n + 1);
  const double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6}, step = 1 / y;
  double series = 1. / n + 0.5 * step, factor = 1. / n;
  for (int k = 2; k <= 14; k += 2) {
    factor *= double(n + k - 2) * (n + k - 1) / ((k - 1) * k) * step * step;
    series += bernoulli[k / 2 - 1] * factor;
  }
  sum = (sum + series * pow_by_squares(x / y, n + 1) * y) / x;
  for (int k = 1; k <= n; ++k) sum *= k / x;
  return sum;
}

// Derivative `order` of digamma, for a whole order from 1 to 1000.
template <class T>
PD_FN T polygamma(T x, T order) {
  if (!(order >= 1 && order <= 1000)) return float_of(0x7fc00000);
  const int n = order;
  const double sign = n & 1 ? 1 : -1, t = double(x) - floor(double(x));
  if (!(x < 0)) return sign * scaled_zeta(n, x);
  if (t == 0) return sign * scaled_zeta(n, 0);
  // The terms above zero, and those below it as the difference of two sums.
  const double beyond = scaled_zeta(n, 1 - double(x));
  // At high orders the terms of two poles overflow with opposite signs. Midway they cancel; elsewhere the nearer wins.
  if (t == 0.5 && sign < 0) return -beyond;
  const double above = sign * scaled_zeta(n, t), below = scaled_zeta(n, floor(double(x)) + 1 - x);
  const double nearer = t < 0.5 ? above : below;
  return is_inf(nearer) ? nearer : (above + below) - beyond;
}

// With w = -log(1 - x^2), as Giles (2010) has it, the function is nearly x sqrt(w).
template <class T>
PD_FN T erfinv(T x) {
  const T w = -log((1 - x) * (1 + x)), root = sqrt(9 + w);
  // erfinv(x) / (x root).
  const T ratio = chebyshev<18>(
      1 - T(3.625) * w / mad(T(3), root, 9 + w), 0.6126842493144152, -0.29496253053359706, -0.032407862937546224,
      0.005372866307529597, 0.004118937020659226, 0.001030568264618397, -0.000187375675488778, -0.000227359049198263,
      -4.7396206391105e-05, 2.242163327599e-05, 1.4606525135015e-05, 4.38542469156e-07, -2.255172100726e-06,
      -6.50485647333e-07, 1.88133015251e-07, 1.44630970668e-07, 7.535305157e-09, -1.9075354303e-08, -5.935113502e-09,
      1.152210188e-09, 1.176785567e-09, 1.66137265e-10, -1.31209759e-10, -6.4297963e-11, 2.419844e-12, 1.0915763e-11,
      2.594685e-12, -1.010644e-12, -6.70797e-13, -2.4435e-14, 9.5931e-14, 2.9881e-14, -6.513e-15, -6.41e-15, -7.68e-16,
      7.83e-16, 3.37e-16, -2.9e-17, -6.1e-17);
  return x * (root * select(fabs(x) == 1, T(1), ratio));
}

// The Bessel functions times exp(-|x|). Their series are in u = |x| / (|x| + 8), which covers all x.
template <class T>
PD_FN T bessel_place(T x) {
  const T a = minimum(fabs(x), T(1e30));
  return a / (a + 8);
}

template <class T>
PD_FN T i0e(T x) {
  const T u = bessel_place(x);
  // (i0e(x) sqrt(1 + |x|) - 1) / u.
  const T slope = chebyshev<22>(
      2 * u - 1, -1.7285968644450573, 1.5933999985965945, -0.6109265189370937, 0.16167528670477851,
      0.002223025894838858, -0.03767455986231547, 0.029765178275685793, -0.01564073632573246, 0.006319131800736042,
      -0.002053611991984817, 0.000583360429839163, -0.000186224097692091, 8.2836534471944e-05, -4.0751268551891e-05,
      1.7623742245211e-05, -6.753064875948e-06, 2.682522460217e-06, -1.214383659251e-06, 5.59756367638e-07,
      -2.38621028578e-07, 9.9327304217e-08, -4.4300753842e-08, 2.0422111759e-08, -8.986492236e-09, 3.871561352e-09,
      -1.748905551e-09, 8.05906961e-10, -3.57580015e-10, 1.576268e-10, -7.2399316e-11, 3.3270233e-11, -1.4785859e-11,
      6.662402e-12, -3.098682e-12, 1.410594e-12, -6.30207e-13, 2.91025e-13, -1.35315e-13, 6.0837e-14, -2.7714e-14,
      1.3023e-14, -5.946e-15, 2.679e-15, -1.259e-15, 5.86e-16, -2.63e-16, 1.22e-16, -5.8e-17);
  return mad(u, slope, T(1)) / sqrt(1 + fabs(x));
}

template <class T>
PD_FN T i1e(T x) {
  const T u = bessel_place(x), near = clip(x, T(-1e30), T(1e30));
  // (i1e(x) (1 + |x|)^(3/2) / x - 1/2) / u.
  const T slope = chebyshev<20>(
      2 * u - 1, 0.3279418842264201, -0.764303167536562, 0.5231001809424061, -0.26710539894092544, 0.10209709721482547,
      -0.024497372590429268, -0.00093927763957666, 0.004519183146394611, -0.002569447842445257, 0.000844177998855023,
      -0.000152458278594579, 5.900340015581e-06, -2.889799668131e-06, 6.73313187174e-06, -3.713720007702e-06,
      9.56633933391e-07, -1.52131887833e-07, 9.587322665e-08, -7.4000904774e-08, 2.8391990116e-08, -6.477774457e-09,
      2.789485474e-09, -1.997030837e-09, 8.3094271e-10, -2.18697963e-10, 1.01188838e-10, -6.6302537e-11, 2.559502e-11,
      -7.274077e-12, 4.132689e-12, -2.400154e-12, 7.84316e-13, -2.69944e-13, 1.84155e-13, -8.4439e-14, 2.347e-14,
      -1.2677e-14, 8.06e-15, -2.541e-15, 8.69e-16, -6.87e-16, 2.86e-16, -6.7e-17, 5.3e-17);
  return mad(u, slope, T(0.5)) / sqrt(1 + fabs(x)) * (near / (1 + fabs(near)));
}

// scaled * exp(|x|), in two steps since the exponential overflows before the product does.
template <class T>
PD_FN T unscaled(T scaled, T x) {
  const T half = exp(fabs(x) / 2);
  return scaled * half * half;
}

template <class T>
PD_FN T i0(T x) {
  return maximum(unscaled(i0e(x), x), T(1));
}
template <class T>
PD_FN T i1(T x) {
  return unscaled(i1e(x), x);
}

// The normal distribution function.
template <class T>
PD_FN T normal_cdf(T x) {
#ifndef __CUDACC_RTC__
  if constexpr (is_same<T, float>) return approx::normal_cdf(x);
#endif
  return T(0.5) * (1 + erf(x * T(0.7071067811865476)));
}

#undef PD_UNROLLED

}  // namespace pd::math
