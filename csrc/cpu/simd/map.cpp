// Loops in which no element depends on another. The compiler vectorises them.
#include <utility>

#include "cpu/simd/install.h"
#include "cpu/simd/philox.h"
#include "cpu/simd/quick.h"
#include "cpu/simd/vec.h"
#include "math/random.h"

// Operands are the very same elements or do not overlap, so the compiler need not check.
#ifdef __clang__
#define PD_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define PD_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace pd::cpu::PD_ISA {
namespace {

template <Row row, int part, class T>
void map(const void* const* inputs, void* output, i64 n) {
  constexpr MapFunction function{row, part};
  constexpr unsigned reads = function.formula().reads;
  using Result = std::conditional_t<gives_bool(function.info().kind), bool, T>;
  // An operand that the formula does not read stands on the first that it does, and its loads are optimised away.
  const auto operand = [&](int i) {
    return static_cast<const T*>(inputs[reads >> i & 1 ? __builtin_popcount(reads & ((1u << i) - 1)) : 0]);
  };
  const T *x = operand(0), *y = operand(1), *z = operand(2), *out = operand(3), *g = operand(4);
  Result* results = static_cast<Result*>(output);
  PD_INDEPENDENT
  for (i64 i = 0; i < n; ++i) results[i] = math::RowFunction<row>::template apply<part>(x[i], y[i], z[i], out[i], g[i]);
}

// fmod() is a call, and integers are divided one at a time. Where a block's quotients are all short, a few
// instructions on floats give the same.
template <Row row, class T>
void divide_quickly(const void* const* inputs, void* output, i64 n) {
  using Form = QuickDivision<row, T>;
  constexpr i64 kBlock = 256;
  for (i64 first = 0; first < n; first += kBlock) {
    const T *x = static_cast<const T*>(inputs[0]) + first, *y = static_cast<const T*>(inputs[1]) + first;
    T* out = static_cast<T*>(output) + first;
    const i64 count = least(kBlock, n - first);
    std::conditional_t<sizeof(T) == 4, i32, i64> long_ones = 0;
    for (i64 i = 0; i < count; ++i) long_ones += !Form::takes(x[i], y[i]);
    if (long_ones) {
      const void* operands[] = {x, y};
      map<row, 0, T>(operands, out, count);
      continue;
    }
    PD_INDEPENDENT
    for (i64 i = 0; i < count; ++i) out[i] = Form::apply(x[i], y[i]);
  }
}

// A function of one input, or its gradient, with a quick form for ordinary values.
template <Row row, int part, class T>
void map_quickly(const void* const* inputs, void* output, i64 n) {
  using Form = Quick<row, T>;
  constexpr i64 kBlock = 256;
  const T *x = static_cast<const T*>(inputs[0]), *g = static_cast<const T*>(inputs[part]);
  T* out = static_cast<T*>(output);
  for (i64 first = 0; first < n; first += kBlock) {
    const i64 last = least(first + kBlock, n);
    std::conditional_t<sizeof(T) == 4, i32, i64> odd_ones = 0;
    for (i64 i = first; i < last; ++i) odd_ones += !Form::takes(x[i]);
    if constexpr (is_gamma(row)) {
      if (odd_ones) {  // The whole form gives the same values, and vectorises too.
        const void* operands[] = {x + first, g + first};
        map<row, part, T>(operands, out + first, last - first);
        continue;
      }
    }
    // The odd ones are done one by one, and first, since an input may be the output.
    T values[kBlock];
    i64 places[kBlock], count = 0;
    for (i64 i = first; !is_gamma(row) && count < odd_ones; ++i) {
      if (Form::takes(x[i])) continue;
      places[count] = i;
      values[count++] = math::RowFunction<row>::template apply<part>(x[i], T(), T(), T(), g[i]);
    }
    PD_INDEPENDENT
    for (i64 i = first; i < last; ++i) out[i] = Form::template apply<part>(x[i], g[i]);
    for (i64 k = 0; k < count; ++k) out[places[k]] = values[k];
  }
}

// Rows that give bool from bools, and so can work on the bytes as they are.
template <Row... rows>
void install_on_bools(Loops& loops) {
  ((loops.map[int(rows)][0][int(DType::Bool)] = map<rows, 0, u8>), ...);
}

template <Row row, int part, class... Types>
void install_part(Loops& loops) {
  const auto install = [&]<class T>(std::type_identity<T>) {
    constexpr MapFunction function{row, part};
    constexpr DType dtype = dtype_of<T>();
    if constexpr (function.formula().exists() && computes_in(function.info().kind, dtype) &&
                  (kBaseline || !is_complex(dtype))) {
      loops.map[int(row)][part][int(dtype)] = map<row, part, T>;
    }
  };
  (install(std::type_identity<Types>{}), ...);
}

template <Row row>
void install_row(Loops& loops) {
  install_part<row, 0, i32, i64, float, double, Complex<float>, Complex<double>>(loops);
  install_part<row, 1, float, double>(loops);
  install_part<row, 2, float, double>(loops);
  install_part<row, 3, float, double>(loops);
#ifdef __FP_FAST_FMA
  if constexpr (row == Row::remainder || row == Row::floor_divide) {
    loops.map[int(row)][0][int(DType::Float32)] = divide_quickly<row, float>;
    loops.map[int(row)][0][int(DType::Float64)] = divide_quickly<row, double>;
  }
  if constexpr (row == Row::remainder || row == Row::floor_divide || row == Row::trunc_divide) {
    loops.map[int(row)][0][int(DType::Int32)] = divide_quickly<row, i32>;
    loops.map[int(row)][0][int(DType::Int64)] = divide_quickly<row, i64>;
  }
  if constexpr (row == Row::sin || row == Row::cos || is_gamma(row) || row == Row::erfinv)
    loops.map[int(row)][0][int(DType::Float32)] = map_quickly<row, 0, float>;
  if constexpr (row == Row::sin || row == Row::cos || row == Row::lgamma) {
    loops.map[int(row)][1][int(DType::Float32)] = map_quickly<row, 1, float>;
    loops.map[int(row)][1][int(DType::Float64)] = map_quickly<row, 1, double>;
  }
  if constexpr (is_wave(row) || is_gamma(row) || row == Row::erfinv || row == Row::log2 || row == Row::log10)
    loops.map[int(row)][0][int(DType::Float64)] = map_quickly<row, 0, double>;
#endif
}

// Converts the leading elements where the processor has an instruction that the compiler would not find, and counts
// them.
template <class From, class To>
PD_FN i64 convert_by_instruction([[maybe_unused]] const From* x, [[maybe_unused]] To* out, [[maybe_unused]] i64 n) {
  i64 i = 0;
#ifdef __F16C__
  if constexpr (is_same<From, Half> && is_same<To, float>) {
    for (; i + 8 <= n; i += 8)
      _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(x + i))));
  } else if constexpr (is_same<From, float> && is_same<To, Half>) {
    for (; i + 8 <= n; i += 8)
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i),
                       _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT));
  }
#endif
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (is_same<From, float> && is_same<To, BFloat16>) {
    const auto halves = [&](i64 at) { return __m256i(rounded_to_bfloat16(load(x + at)) >> 16); };
    for (; i + 16 <= n; i += 16)
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i),
                          _mm256_permute4x64_epi64(_mm256_packus_epi32(halves(i), halves(i + 8)), 0xd8));
  }
#endif
  return i;
}

template <class From, class To>
void convert_all(const void* const* inputs, void* output, i64 n) {
  // The compiler vectorises loads of bytes, but not of bools.
  using Stored = std::conditional_t<is_same<From, bool>, u8, From>;
  const Stored* x = static_cast<const Stored*>(inputs[0]);
  To* out = static_cast<To*>(output);
  const i64 done = convert_by_instruction(x, out, n);
  PD_INDEPENDENT
  for (i64 i = done; i < n; ++i) out[i] = convert<To>(x[i]);
}

template <class From, class To>
void install_conversion(Loops& loops) {
  constexpr DType from = dtype_of<From>(), to = dtype_of<To>();
  constexpr bool common = from == DType::Float32 || to == DType::Float32 || from == DType::Int32 || to == DType::Int32;
  if constexpr (from != to && (kBaseline || common)) loops.convert[int(from)][int(to)] = convert_all<From, To>;
}

template <class From>
void install_conversions(Loops& loops) {
#define X(id, type, name) install_conversion<From, type>(loops);
  PD_DTYPES(X)
#undef X
}

template <math::Rule rule, class T>
void update_by(const math::Hyper<T> hyper, T* weight, const T* grad, T grad_scale, T* const* states, i64 n) {
  constexpr int count = math::state_count(rule);
  T *first = states[0], *second = states[1], *third = states[2];
  PD_INDEPENDENT
  for (i64 i = 0; i < n; ++i) {
    T unused = 0;
    weight[i] = math::update<rule>(hyper, weight[i], grad[i] * grad_scale, count > 0 ? first[i] : unused,
                                   count > 1 ? second[i] : unused, count > 2 ? third[i] : unused);
  }
}

template <class T>
void update(math::Rule rule, const math::Hyper<T>& hyper, T* weight, const T* grad, T grad_scale, T* const* states,
            i64 n) {
  using enum math::Rule;
  switch (rule) {
#define X(id, name, count) \
  case id:                 \
    return update_by<id>(hyper, weight, grad, grad_scale, states, n);
    PD_UPDATE_RULES(X)
#undef X
  }
}

template <bool normal, class T>
[[gnu::flatten]] void random_by(u64 seed, u64 stream, u64 first_block, i64 blocks, T scale, T shift, T* out) {
  constexpr int lanes = math::kRandomLanes<T>, kTile = 64;
  const auto put = [=](i64 i, const math::RandomBlock& block) {
#pragma GCC unroll 4
    for (int lane = 0; lane < lanes; ++lane) {
      out[i * lanes + lane] = (normal ? math::normal<T>(block, lane) : math::uniform<T>(block, lane)) * scale + shift;
    }
  };
  if (blocks == 1) return put(0, math::philox(seed, stream, first_block));
  for (i64 done = 0; done < blocks; done += kTile) {
    for_blocks<kTile>(seed, stream, first_block + done, least(kTile, blocks - done),
                      [=](int i, const math::RandomBlock& block) { put(done + i, block); });
  }
}

template <class T>
void random(bool normal, u64 seed, u64 stream, u64 first_block, i64 blocks, T scale, T shift, T* out) {
  (normal ? random_by<true, T> : random_by<false, T>)(seed, stream, first_block, blocks, scale, shift, out);
}

template <class T>
void install_floats(FloatLoops<T>& loops) {
  loops.update = update<T>;
  loops.random = random<T>;
}

}  // namespace

void install_map(Loops& loops) {
#define ROW(name, ...) install_row<Row::name>(loops);
#include "math/elementwise.def"
#undef ROW
  using enum Row;
  install_on_bools<logical_not, logical_and, logical_or, logical_xor, bitwise_and, bitwise_or, bitwise_xor, equal,
                   not_equal>(loops);
#define X(id, type, name) install_conversions<type>(loops);
  PD_DTYPES(X)
#undef X
  install_floats<float>(loops);
  install_floats<double>(loops);
}

}  // namespace pd::cpu::PD_ISA
