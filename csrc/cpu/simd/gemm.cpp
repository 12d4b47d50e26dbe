// A register-blocked matrix product, and the copies that lay its operands out.
#include "cpu/simd/install.h"
#include "cpu/simd/sliver.h"

namespace pd::cpu::PD_ISA {
namespace {

// Steps to the next row, and hides that from the compiler, which would work out every address ahead and spill them.
template <class T>
PD_FN void advance(T*& row, i64 stride) {
  row += stride;
  asm volatile("" : "+r"(row));
}

// The block of C that starts at (i, j). Its last vector has `last` lanes.
template <class T, bool pairs, int rows, int vectors>
[[gnu::flatten]] void multiply_block(const Gemm<T>& g, const T* a, const T* b, i64 i, i64 j, int last) {
  const i64 a_row = g.a_row, a_step = g.a_step, b_step = g.b_step, c_row = g.c_row;
  T* c = g.c + i * c_row + j;
  Vec<T> sums[rows][vectors];
  const T* coming = c;
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r, advance(coming, c_row)) {
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) {
      sums[r][v] = Vec<T>{};
      __builtin_prefetch(coming + v * kLanes<T>, 1);
    }
  }

  const auto add_term = [&](auto& into) __attribute__((always_inline)) {
    Vec<T> row[vectors];
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) row[v] = load(b + v * kLanes<T>);
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      const Vec<T> factor = splat(a[r * a_row]);
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) add_products<pairs>(into[r][v], factor, row[v]);
    }
    a += a_step;
    b += b_step;
  };
  i64 left = g.k;
  // One row has too few sums to keep the multipliers busy, so its terms are dealt out to several.
  if (constexpr int ways = vectors <= 2 ? 4 : 2; rows == 1 && left >= 32) {
    Vec<T> dealt[ways][rows][vectors];
#pragma GCC unroll 8
    for (int at = 0; at < ways * vectors; ++at) dealt[at / vectors][0][at % vectors] = Vec<T>{};
    for (; left > ways; left -= ways) {
#pragma GCC unroll 4
      for (auto& part : dealt) add_term(part);
    }
#pragma GCC unroll 8
    for (int at = 0; at < ways * vectors; ++at) sums[0][at % vectors] += dealt[at / vectors][0][at % vectors];
  }
  do {
    add_term(sums);
  } while (--left);

  const auto finish = [&](auto end) __attribute__((always_inline)) {
    // Calls f(row, place, sum) along a matrix shaped as the block.
    const auto along = [&](auto* row, i64 stride, auto f) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r, advance(row, stride)) {
#pragma GCC unroll 8
        for (int v = 0; v < vectors - 1; ++v) f(row, Place<T, false>{v * kLanes<T>, kLanes<T>}, sums[r][v]);
        f(row, end, sums[r][vectors - 1]);
      }
    };
    if (g.start)
      along(g.start + i * g.start_row + j, g.start_row,
            [](const T* row, auto place, Vec<T>& sum) { sum += place.get(row); });
    along(c, c_row, [](T* row, auto place, Vec<T> sum) { place.set(row, sum); });
  };
  constexpr int at = (vectors - 1) * kLanes<T>;
  last == kLanes<T> ? finish(Place<T, false>{at, last}) : finish(Place<T, true>{at, last});
}

// By rows and vectors, each less one.
template <class T, bool pairs, int... i>
constexpr decltype(&multiply_block<T, pairs, 1, 1>) kBlocks[] = {
    multiply_block<T, pairs, i / kPanelVectors % tallest_sliver(i % kPanelVectors + 1) + 1, i % kPanelVectors + 1>...};

template <class T, bool pairs, int... i>
PD_FN auto block_for(int rows, int vectors, std::integer_sequence<int, i...>) {
  return kBlocks<T, pairs, i...>[(rows - 1) * kPanelVectors + vectors - 1];
}

// Runs of `width` elements, `count` of them and `stride` apart.
template <class T>
struct Lines {
  const T* first;
  u32 count;
  i64 stride, width;

  PD_FN void prefetch(i64 runs) {
    for (; runs > 0 && count > 0; --runs, --count, first += stride) {
      for (i64 at = 0; at < width; at += 64 / sizeof(T)) __builtin_prefetch(first + at, 0, 2);
    }
  }
};

// What to fetch of A while the sliver at row i is multiplied. In a transposed A, a few slivers share each cache line,
// and each fetches a part of the next lines.
template <class T>
PD_FN Lines<T> lines_after(const Gemm<T>& g, i64 i, i64 rows) {
  if (g.a_step == 1) return {g.a + (i + rows) * g.a_row, u32(least(rows, g.m - i - rows)), g.a_row, g.k};
  constexpr i64 line = 64 / sizeof(T);
  const i64 end = i + rows, ahead = (end / line + 1) * line;
  const i64 first = i / line == end / line ? i % line * g.k / line : 0,
            last = end % line + rows < line ? end % line * g.k / line : g.k;
  return {g.a + ahead * g.a_row + first * g.a_step, u32(ahead < g.m ? last - first : 0), g.a_step, 1};
}

// A sliver of A stays in the first-level cache while all of B streams past it.
template <class T, bool pairs = false>
void gemm(const Gemm<T>& g) {
  const int tallest = tallest_sliver(least(kPanelVectors, (g.n + kLanes<T> - 1) / kLanes<T>));
  const u32 panels = (g.n + kPanel<T> - 1) / kPanel<T>;
  for (i64 i = 0, rows; i < g.m; i += rows) {
    rows = next_sliver(g.m - i, tallest);
    const T* b = g.b;
    Lines<T> next = g.cold ? lines_after(g, i, rows) : Lines<T>{};
    const i64 portion = next.count / panels + 1;
    for (i64 j = 0; j < g.n; j += kPanel<T>, b += g.b_panel) {
      const int width = least(kPanel<T>, g.n - j), vectors = (width + kLanes<T> - 1) / kLanes<T>;
      const auto block =
          block_for<T, pairs>(rows, vectors, std::make_integer_sequence<int, tallest_sliver(1) * kPanelVectors>{});
      next.prefetch(portion);
      block(g, g.a + i * g.a_row, b, i, j, width - (vectors - 1) * kLanes<T>);
    }
  }
}

template <int lanes, int from>
constexpr int interleave(int lane) {
  return from + lane / 2 + lane % 2 * lanes;
}

// Interleaving the two halves of a list of vectors, log2(count) times over, transposes it.
template <class T, int count, auto low, auto high>
PD_FN void interleave_rounds(Vec<T>* list) {
#pragma GCC unroll 4
  for (int round = 1; round < count; round *= 2) {
    Vec<T> next[count];
#pragma GCC unroll 8
    for (int i = 0; i < count / 2; ++i) {
      next[2 * i] = shuffle<low>(list[i], list[i + count / 2]);
      next[2 * i + 1] = shuffle<high>(list[i], list[i + count / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) list[i] = next[i];
  }
}

template <class T, bool partial>
PD_FN void transpose_square(const T* x, int rows, int columns, i64 x_stride, T* out, i64 out_stride) {
  constexpr int lanes = kLanes<T>;
  Vec<T> square[lanes];
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i, advance(x, x_stride)) {
    square[i] = !partial || i < rows ? Place<T, partial>{0, columns}.get(x) : Vec<T>{};
  }
  interleave_rounds<T, lanes, interleave<lanes, 0>, interleave<lanes, lanes / 2>>(square);
#pragma GCC unroll 16
  for (int j = 0; j < lanes; ++j, advance(out, out_stride)) {
    if (!partial || j < columns) Place<T, partial>{0, rows}.set(out, square[j]);
  }
}

template <class T>
PD_FN void transpose_squares(const T* x, i64 rows, i64 columns, i64 x_stride, T* out, i64 out_stride) {
  constexpr int lanes = kLanes<T>;
  for (i64 i = 0; i < rows; i += lanes) {
    for (i64 j = 0; j < columns; j += lanes) {
      const int height = least(lanes, rows - i), width = least(lanes, columns - j);
      const T* from = x + i * x_stride + j;
      T* to = out + j * out_stride + i;
      if (height == lanes && width == lanes) {
        transpose_square<T, false>(from, lanes, lanes, x_stride, to, out_stride);
      } else {
        transpose_square<T, true>(from, height, width, x_stride, to, out_stride);
      }
    }
  }
}

#if defined(__AVX2__) && !defined(__AVX512F__)
// With AVX2, shuffles across the halves of a vector and masked stores are slow, and a vector is half a cache line. So
// loads pair the halves up, each step writes whole lines, and the last steps overlap those before.
template <int half, int from>
constexpr int interleave_halves(int lane) {
  return lane / half * half + interleave<2 * half, from>(lane % half);
}

// Turns a vector's worth of rows, by half as many columns.
template <class T>
PD_FN void turn_strip(const T* x, i64 x_stride, Vec<T>* strip) {
  constexpr int half = kLanes<T> / 2;
  const auto row = [&](int i) { return reinterpret_cast<const float*>(x + i * x_stride); };
#pragma GCC unroll 4
  for (int i = 0; i < half; ++i) strip[i] = Vec<T>(_mm256_loadu2_m128(row(i + half), row(i)));
  interleave_rounds<T, half, interleave_halves<half, 0>, interleave_halves<half, half / 2>>(strip);
}

template <class T, int vectors>
PD_FN void transpose_strips(const T* x, i64 rows, i64 columns, i64 x_stride, T* out, i64 out_stride) {
  constexpr int lanes = kLanes<T>, height = vectors * lanes, width = lanes / 2;
  for (i64 first = 0; first < rows; first += height) {
    const i64 i = least(first, rows - height);
    for (i64 column = 0; column < columns; column += width) {
      const i64 j = least(column, columns - width);
      Vec<T> strips[vectors][width];
#pragma GCC unroll 2
      for (int v = 0; v < vectors; ++v) turn_strip(x + (i + v * lanes) * x_stride + j, x_stride, strips[v]);
      T* to = out + j * out_stride + i;
#pragma GCC unroll 4
      for (int k = 0; k < width; ++k, advance(to, out_stride)) {
#pragma GCC unroll 2
        for (int v = 0; v < vectors; ++v) store(to + v * lanes, strips[v][k]);
      }
    }
  }
}
#endif

template <class T>
[[gnu::noinline]] void transpose(const T* x, i64 rows, i64 columns, i64 x_stride, T* out, i64 out_stride) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if (rows >= kLanes<T> && columns >= kLanes<T> / 2) {
    if (rows < 2 * kLanes<T>) return transpose_strips<T, 1>(x, rows, columns, x_stride, out, out_stride);
    return transpose_strips<T, 2>(x, rows, columns, x_stride, out, out_stride);
  }
#endif
  transpose_squares(x, rows, columns, x_stride, out, out_stride);
}

template <class T>
void copy_rows(const T* x, i64 rows, i64 columns, i64 x_stride, T* out, i64 out_stride) {
  // A last vector that overlaps the one before spares a masked store, which is slow with AVX2.
  const i64 last = columns - kLanes<T>;
  for (; rows > 0; --rows, x += x_stride, out += out_stride) {
    for (i64 at = 0; at < last; at += kLanes<T>) store(out + at, load(x + at));
    last < 0 ? store(out, load(x, columns), columns) : store(out + last, load(x + last));
  }
}

template <class T>
void pack_panels(const T* b, i64 k, i64 n, i64 k_stride, i64 n_stride, T* out) {
  constexpr int panel = kPanel<T>;
  const i64 whole = n / panel * panel;
  if (n_stride != 1) {
    if (n % kLanes<T>) __builtin_memset(out + whole * k, 0, k * panel * sizeof(T));
    for (i64 j = 0; j < n; j += panel)
      transpose(b + j * n_stride, least(panel, n - j), k, n_stride, out + j * k, panel);
    return;
  }
  for (i64 p = 0; p < k; ++p, b += k_stride, out += panel) {
    for (i64 j = 0; j < whole; j += panel) {
#pragma GCC unroll 8
      for (int at = 0; at < panel; at += kLanes<T>) store(out + j * k + at, load(b + j + at));
    }
    for_vectors<T>(0, n - whole, [&](auto place) { store(out + whole * k + place.at, place.get(b + whole)); });
  }
}

[[maybe_unused]] void pair_up(const u16* __restrict even, const u16* __restrict odd, i64 n, u32* __restrict out) {
  for (i64 i = 0; i < n; ++i) out[i] = even[i] | (odd ? u32(odd[i]) << 16 : 0);
}

template <class T>
void install_floats(FloatLoops<T>& loops) {
  loops.lanes = kLanes<T>;
  loops.panel = kPanel<T>;
  loops.gemm = gemm<T>;
  loops.pack_panels = pack_panels<T>;
  loops.copy_rows = copy_rows<T>;
  loops.transpose = transpose<T>;
}

}  // namespace

void install_gemm(Loops& loops) {
  install_floats<float>(loops);
  install_floats<double>(loops);
#ifdef __AVX512F__
  // Intel's processors run this instruction at a lower rate than the float32 ones that it would replace.
  if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) {
    loops.gemm_pairs = gemm<float, true>;
    loops.pair_up = pair_up;
  }
#endif
}

}  // namespace pd::cpu::PD_ISA
