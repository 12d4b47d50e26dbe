// Shortcuts for the rows that cost less than a trip through a tile would. They give the same values as map.cpp's loops.
#include "cpu/simd/install.h"
#include "cpu/simd/vec.h"

namespace pd::cpu::PD_ISA {
namespace {

// Neighbouring elements of type T, widened in registers. Their order there is T's own affair.
template <class T>
struct Piece {
  using Wide = std::conditional_t<is_half_type<T>, float, T>;
  static constexpr int kCount = (is_same<T, BFloat16> ? 2 : 1) * kLanes<Wide>;
  Wide values[kCount];

  Piece() = default;
  PD_FN explicit Piece(const T* from) {
    if constexpr (is_same<T, BFloat16>) {
      const Vec<u32> pairs = Vec<u32>(load(reinterpret_cast<const u16*>(from)));
      store(values, Vec<float>(pairs << 16));
      store(values + kLanes<float>, Vec<float>(pairs & 0xffff0000));
    } else if constexpr (is_same<T, Half>) {
#if defined(__AVX512F__)
      store(values, _mm512_maskz_cvtph_ps(-1, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
#elif defined(__F16C__)
      store(values, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#endif
    } else {
      store(values, load(from));
    }
  }

  PD_FN void write(T* to) const {
    if constexpr (is_same<T, BFloat16>) {
      const Vec<u32> even = rounded_to_bfloat16(load(values)), odd = rounded_to_bfloat16(load(values + kLanes<float>));
      store(reinterpret_cast<u16*>(to), Vec<u16>(even >> 16 | (odd & 0xffff0000)));
    } else if constexpr (is_same<T, Half>) {
#if defined(__AVX512F__)
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                          _mm512_maskz_cvtps_ph(-1, load(values), _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__)
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(load(values), _MM_FROUND_TO_NEAREST_INT));
#endif
    } else {
      store(to, load(values));
    }
  }
};

template <Row row, int part>
inline constexpr unsigned kReads = MapFunction{row, part}.formula().reads;

// The formula, of the operands that it reads.
template <Row row, int part, class T>
PD_FN T evaluate(T a, T b, T c) {
  const auto operand = [&](int i) {
    const int place = __builtin_popcount(kReads<row, part> & ((1u << i) - 1));
    return place == 0 ? a : (place == 1 ? b : c);
  };
  return math::RowFunction<row>::template apply<part>(operand(0), operand(1), operand(2), operand(3), operand(4));
}

// The piece whose element i is value(i).
template <class T, class F>
PD_FN Piece<T> piece_of(F value) {
  Piece<T> piece;
#pragma GCC unroll 2
  for (int first = 0; first < Piece<T>::kCount; first += kLanes<typename Piece<T>::Wide>) {
#pragma GCC unroll 1
    for (int i = 0; i < kLanes<typename Piece<T>::Wide>; ++i) piece.values[first + i] = value(first + i);
  }
  return piece;
}

// The last piece overlaps the one before, and is computed first since an input may be the output.
template <class T, class F>
PD_FN void write_pieces(T* out, i64 n, F piece_at) {
  const i64 last = n - Piece<T>::kCount;
  const Piece<T> end = piece_at(last);
  for (i64 at = 0; at < last; at += Piece<T>::kCount) piece_at(at).write(out + at);
  end.write(out + last);
}

template <Row row, int part, class T>
void map_halves(const void* const* inputs, void* output, i64 n) {
  constexpr int count = __builtin_popcount(kReads<row, part>);
  const T *a = static_cast<const T*>(inputs[0]), *b = static_cast<const T*>(inputs[count > 1]),
          *c = static_cast<const T*>(inputs[count - 1]);
  T* out = static_cast<T*>(output);
  if (n < Piece<T>::kCount) {
#pragma GCC unroll 1
    for (i64 i = 0; i < n; ++i) out[i] = T(evaluate<row, part>(float(a[i]), float(b[i]), float(c[i])));
    return;
  }
  write_pieces(out, n, [&](i64 at) __attribute__((always_inline)) {
    const Piece<T> x(a + at), y(b + at), z(c + at);
    return piece_of<T>([&](int i) { return evaluate<row, part>(x.values[i], y.values[i], z.values[i]); });
  });
}

template <Row row, int part, class T, bool number_first>
void map_numbered(const NumberedRows& given) {
  using Wide = Piece<T>::Wide;
  const auto [rows, n, x, x_stride, numbers, number_stride, out, out_stride] = given;
  for (i64 line = 0; line < rows; ++line) {
    const Wide number = static_cast<const Wide*>(numbers)[line * number_stride];
    const T* values = static_cast<const T*>(x) + line * x_stride;
    write_pieces(static_cast<T*>(out) + line * out_stride, n, [&](i64 at) __attribute__((always_inline)) {
      const Piece<T> piece(values + at);
      return piece_of<T>([&](int i) {
        const Wide value = piece.values[i];
        return number_first ? evaluate<row, part>(number, value, value) : evaluate<row, part>(value, number, number);
      });
    });
  }
}

template <Row row, class T>
[[gnu::flatten]] void sum_rows(const void* const* inputs, i64 rows, i64 n, void* output) {
  const T *x = static_cast<const T*>(inputs[0]), *y = static_cast<const T*>(inputs[kRows[int(row)].inputs - 1]);
  for (i64 line = 0; line < rows; ++line, x += n, y += n) {
    static_cast<T*>(output)[line] = sum_vectors<T>(n, [&](auto place) {
      Piece<T> a, b;
      store(a.values, place.get(x));
      store(b.values, place.get(y));
      return load(piece_of<T>([&](int i) { return evaluate<row, 0>(a.values[i], b.values[i], T()); }).values);
    });
  }
}

template <Row... rows>
void install_sums(Loops& loops) {
  ((loops.summed[int(rows)][0] = sum_rows<rows, float>, loops.summed[int(rows)][1] = sum_rows<rows, double>), ...);
}

template <Row row, int part, class T>
void install_part(Loops& loops) {
  constexpr int count = __builtin_popcount(kReads<row, part>);
  constexpr DType dtype = dtype_of<T>();
  if constexpr (is_half_type<T> && count > 0 && count <= 3)
    loops.map[int(row)][part][int(dtype)] = map_halves<row, part, T>;
  if constexpr (count == 2 && kRows[int(row)].inputs == 2) {
    NumberedLoop* sides = loops.numbered[int(row)][part][float_index(dtype)];
    sides[0] = map_numbered<row, part, T, true>;
    sides[1] = map_numbered<row, part, T, false>;
  }
}

template <class T, Row... rows>
void install_rows_of(Loops& loops) {
  ((install_part<rows, 0, T>(loops), install_part<rows, 1, T>(loops), install_part<rows, 2, T>(loops)), ...);
}

template <class T>
void install_type(Loops& loops) {
  using enum Row;
  install_rows_of<T, neg, abs, square, relu, add, subtract, multiply, divide, maximum, minimum, leaky_relu, softshrink,
                  indicator>(loops);
  if constexpr (is_half_type<T>) {
    install_rows_of<T, sign, floor, ceil, trunc, rint, reciprocal, sqrt, rsqrt, relu6, hardswish, prelu, nan_to_zero,
                    squared_error, absolute_error>(loops);
  }
}

}  // namespace

void install_arithmetic(Loops& loops) {
  using enum Row;
  install_sums<abs, square, multiply, squared_error, absolute_error, nan_to_zero>(loops);
  install_type<float>(loops);
  install_type<double>(loops);
  install_type<BFloat16>(loops);
#ifdef __F16C__
  install_type<Half>(loops);
#endif
}

}  // namespace pd::cpu::PD_ISA
