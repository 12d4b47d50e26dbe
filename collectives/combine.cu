// Folds `members` runs of `count` elements, in order, as csrc/comm/combine.cpp does on the CPU. It serves what NCCL
// lacks, or rounds at every step. The macros DTYPE and OP choose the variant.

template <class T>
struct Complex {
  T re, im;
  __device__ Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  __device__ Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  __device__ Complex operator/(int divisor) const { return {re / divisor, im / divisor}; }
};

// How a dtype is stored, and the type that it is folded in.
template <class S, class W = S>
struct Plain {
  using Stored = S;
  using Wide = W;
  __device__ static W widen(S x) { return x; }
  __device__ static S narrow(W x) { return S(x); }
};

struct Float16 : Plain<unsigned short, float> {
  __device__ static float widen(unsigned short x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
  }
  __device__ static unsigned short narrow(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
  }
};

struct Bfloat16 : Plain<unsigned short, float> {
  __device__ static float widen(unsigned short x) { return __uint_as_float(unsigned(x) << 16); }
  __device__ static unsigned short narrow(float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

using Bool = Plain<bool, long long>;
using Uint8 = Plain<unsigned char, long long>;
using Int8 = Plain<signed char, long long>;
using Int16 = Plain<short, long long>;
using Int32 = Plain<int, long long>;
using Int64 = Plain<long long>;
using Float32 = Plain<float>;
using Float64 = Plain<double>;
using Complex64 = Plain<Complex<float>>;
using Complex128 = Plain<Complex<double>>;

enum Op { SUM, MAX, MIN, PROD, AVG };

template <Op op, class T>
__device__ T fold(T a, T b) {
  if constexpr (op == MAX) {
    return a > b || a != a ? a : b;
  } else if constexpr (op == MIN) {
    return a < b || a != a ? a : b;
  } else if constexpr (op == PROD) {
    return a * b;
  } else {
    return a + b;
  }
}

extern "C" __global__ void combine(const DTYPE::Stored* runs, DTYPE::Stored* result, long long count, int members) {
  for (long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    DTYPE::Wide value = DTYPE::widen(runs[i]);
    for (int member = 1; member < members; ++member) value = fold<OP>(value, DTYPE::widen(runs[member * count + i]));
    result[i] = DTYPE::narrow(OP == AVG ? value / members : value);
  }
}
