#include "cpu/product.h"

#include <unistd.h>

#include <utility>

#include "cpu/blas.h"
#include "cpu/family_loops.h"
#include "cpu/pool.h"
#include "cpu/thin_loops.h"

namespace pd::cpu {

PD_FAMILY_LOOPS(ThinLoops, thin_loops, install_thin)

namespace {

// Of a row of A, taken at once. Six such rows stay in the first-level cache.
constexpr i64 kDepthBytes = 1536;
constexpr i64 kFewRows = 12;
// An A of this size may well be outside the nearest caches.
constexpr i64 kColdElements = 4096;
// Of C, between two calls of an epilogue. It is whole slivers.
constexpr i64 kFinishedRows = 96;

template <class T>
T* items(const Block& block) {
  return reinterpret_cast<T*>(block.data);
}

// For a product whose B is panels `b_panel` apart. `add` puts it on top of C, in place of the bias.
template <class T>
Gemm<T> gemm_of(const Product& p, i64 b_panel, bool add, bool cold = false) {
  const Block& start = add ? p.c : p.bias;
  return {p.m,
          p.n,
          p.k,
          items<T>(p.a),
          p.a.row_stride,
          p.a.column_stride,
          items<T>(p.b),
          b_panel,
          p.b.row_stride,
          items<T>(p.c),
          p.c.row_stride,
          items<T>(start),
          start.row_stride,
          cold};
}

// Packs a block of B that fits the second-level cache, and runs all of A past it. A is read where it lies.
template <class T>
void multiply_packed(const Product& p, void (*gemm)(const Gemm<T>&) = float_loops<T>().gemm) {
  const FloatLoops<T>& loops = float_loops<T>();
  const i64 depth = even_piece(p.k, kDepthBytes / sizeof(T), 1);
  const i64 most_panels = std::max<i64>(cache_budget() / sizeof(T) / depth / loops.panel, 1);
  const i64 width = even_piece(p.n, most_panels * loops.panel, loops.panel);
  // The exception is a transposed A whose steps would crowd into a few sets of the cache, or each take a page.
  const i64 a_step = p.a.column_stride * sizeof(T);
  const bool copy_a = p.n >= 128 && (a_step % 4096 == 0 || a_step > 16384);
  constexpr i64 kCopiedRows = 960 / sizeof(T);  // An odd number of cache lines.
  const i64 height = copy_a ? kCopiedRows : (p.epilogue ? kFinishedRows : p.m);

  Workspace workspace;
  T* panels = workspace.take<T>(depth * width);
  const Block copied(copy_a ? workspace.take<T>(depth * height) : nullptr, 1, height);
  for (i64 column = 0; column < p.n; column += width) {
    for (i64 step = 0; step < p.k; step += depth) {
      const i64 n = std::min(width, p.n - column), k = std::min(depth, p.k - step);
      loops.pack_panels(items<T>(p.b.from(step, column)), k, n, p.b.row_stride, n == 1 ? 1 : p.b.column_stride, panels);
      for (i64 row = 0; row < p.m; row += height) {
        Product part = p.part(row, std::min(height, p.m - row), column, n).terms(step, k);
        if (copy_a) copy_block(std::exchange(part.a, copied), copied, part.m, k);
        part.b = {panels, loops.panel, 1};
        gemm(gemm_of<T>(part, k * loops.panel, step > 0, !copy_a && p.m * p.k >= kColdElements));
        if (p.epilogue && step + k == p.k) p.epilogue->finish(part.c, part.m, n);
      }
    }
  }
}

// With few rows, packing B would cost more than using it. A few of its rows are read at a time, which the processor
// can prefetch.
template <class T>
void multiply_streaming(const Product& p) {
  const FloatLoops<T>& loops = float_loops<T>();
  const i64 whole = p.n / loops.lanes * loops.lanes, depth = whole > loops.panel ? 16 : 256;
  for (i64 step = 0; whole > 0 && step < p.k; step += depth) {
    loops.gemm(gemm_of<T>(p.part(0, p.m, 0, whole).terms(step, std::min(depth, p.k - step)), loops.panel, step > 0));
  }
  if (whole < p.n) multiply_packed<T>(p.part(0, p.m, whole, p.n - whole));
}

// For a few rows or columns, where both operands run along the summed axis.
template <class T>
void multiply_by_dots(const Product& p) {
  const auto dot = float_loops<T>().dot;
  for (i64 j = 0; j < p.n; ++j) {
    for (i64 i = 0; i < p.m; ++i) {
      const T bias = p.bias.data ? *items<T>(p.bias.from(i, j)) : 0;
      *items<T>(p.c.from(i, j)) = dot(items<T>(p.a.from(i, 0)), items<T>(p.b.from(0, j)), p.k) + bias;
    }
  }
}

template <class T>
void multiply_floats(const Product& p) {
  if ((p.m <= 2 || p.n == 1) && p.k >= 32 && p.a.column_stride == 1 && p.b.row_stride == 1) {
    multiply_by_dots<T>(p);
  } else if (p.n == 1 && (p.a.row_stride == 1 || (p.k < 32 && p.m >= 64)) && p.c.row_stride == 1 && !p.bias.data) {
    // As a row, the result fills whole vectors.
    const Product row{p.b.transposed(), p.a.transposed(), p.bias, p.c.transposed(), 1, p.m, p.k};
    p.a.row_stride == 1 ? multiply_streaming<T>(row) : multiply_packed<T>(row);
  } else if (p.m <= kFewRows && p.b.column_stride == 1) {
    multiply_streaming<T>(p);
  } else {
    return multiply_packed<T>(p);
  }
  if (p.epilogue) p.epilogue->finish(p.c, p.m, p.n);
}

void multiply_thin(const Product& p) {
  if (!p.bias.data) {
    for (i64 i = 0; i < p.m; ++i) std::fill_n(items<float>(p.c.from(i, 0)), p.n, 0.f);
  } else if (p.bias.data != p.c.data) {
    copy_block(p.bias, p.c, p.m, p.n);
  }
  const bool turned = p.b.column_stride != 1;
  thin_loops().add_product[p.b.dtype == DType::BFloat16][turned]({p.m, p.n, p.k, items<float>(p.a), p.a.row_stride,
                                                                  p.b.data, turned ? p.b.column_stride : p.b.row_stride,
                                                                  items<float>(p.c), p.c.row_stride});
  if (p.epilogue) p.epilogue->finish(p.c, p.m, p.n);
}

void multiply_by_blas(const Product& p) {
  if (p.bias.data) copy_block(p.bias, p.c, p.m, p.n);
  blas_multiply(p.a, p.b, p.c, p.m, p.n, p.k, p.bias.data);
  if (p.epilogue) p.epilogue->finish(p.c, p.m, p.n);
}

template <class T>
void multiply_integers(const Product& p) {
  for (i64 i = 0; i < p.m; ++i) {
    T* c = items<T>(p.c.from(i, 0));
    for (i64 j = 0; j < p.n; ++j) c[j] = p.bias.data ? items<T>(p.bias)[j] : 0;
    for (i64 step = 0; step < p.k; ++step) {
      const T factor = *items<T>(p.a.from(i, step)), *b = items<T>(p.b.from(step, 0));
      for (i64 j = 0, n = p.n, stride = p.b.column_stride; j < n; ++j) c[j] += factor * b[j * stride];
    }
  }
}

}  // namespace

i64 even_piece(i64 size, i64 limit, i64 unit) { return round_up(ceil_div(size, ceil_div(size, limit)), unit); }

i64 cache_budget() {
  static const i64 bytes = std::clamp<i64>(sysconf(_SC_LEVEL2_CACHE_SIZE) / 2, 128 << 10, 1 << 20);
  return bytes;
}

bool is_thin(i64 m, i64 n, i64 k) { return m <= kThinRows && n >= 64 && k >= 64 && n * k >= 1 << 16; }

void multiply_pairs(const Product& p) { multiply_packed<float>(p, loops().gemm_pairs); }

Method method_for(const Product& p) {
  const DType dtype = p.c.dtype;
  if (dtype == DType::Int32) return multiply_integers<i32>;
  if (dtype == DType::Int64) return multiply_integers<i64>;
  if (dtype == DType::Float32 && is_thin(p.m, p.n, p.k) && p.a.column_stride == 1) {
    // Along a float32 B's rows, sums in registers win from nine rows on.
    if (p.m <= 8 || p.b.column_stride != 1 || p.b.dtype != dtype) return multiply_thin;
  }
  const bool fits = blas_takes(p.a, p.b, p.c, p.m, p.n, p.k);
  // Our kernel is the faster with AVX2 and AVX-512, and anywhere for thin matrices.
  const bool ours = !fits || float_loops<float>().lanes >= 8 || std::min({p.m, p.n, p.k}) <= kFewRows;
  if (ours && dtype == DType::Float32) return multiply_floats<float>;
  if (ours && dtype == DType::Float64) return multiply_floats<double>;
  if (!fits) {
    fail(ValueError, "matmul: complex matrices of [", p.m, ", ", p.k, "] and [", p.k, ", ", p.n,
         "] have a size or stride past 2^31 - 1; multiply them in parts");
  }
  load_blas();
  return multiply_by_blas;
}

}  // namespace pd::cpu
