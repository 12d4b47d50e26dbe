// Matrix products: which kernel takes which, and how threads share them.
#include <unistd.h>

#include <numeric>
#include <utility>

#include "cpu/backend.h"
#include "cpu/blas.h"
#include "cpu/pool.h"

namespace pd::cpu {
namespace {

// Of a row of A, taken at once. Six such rows stay in the first-level cache.
constexpr i64 kDepthBytes = 1536;
constexpr i64 kFewRows = 12;
// An A of this size may well be outside the nearest caches.
constexpr i64 kColdElements = 4096;
// Bounds the memory that cutting the summed axis takes.
constexpr i64 kMaxPartialSums = 1 << 20;

// C = A B + bias, where the bias is a block whose rows are all the same, or has no data.
struct Product {
  Block a, b, bias, c;
  i64 m, n, k;

  Product part(i64 row, i64 rows, i64 column, i64 columns) const {
    return {a.from(row, 0),
            b.from(0, column),
            bias.data ? bias.from(0, column) : bias,
            c.from(row, column),
            rows,
            columns,
            k};
  }
  // Only `count` terms of each sum.
  Product terms(i64 first, i64 count) const { return {a.from(0, first), b.from(first, 0), bias, c, m, n, count}; }
};

template <class T>
T* items(const Block& block) {
  return reinterpret_cast<T*>(block.data);
}

// The size of the fewest equal pieces that are no larger than `limit`, a multiple of `unit`.
i64 even_piece(i64 size, i64 limit, i64 unit) { return round_up(ceil_div(size, ceil_div(size, limit)), unit); }

// Half of the second-level cache.
i64 cache_budget() {
  static const i64 bytes = std::clamp<i64>(sysconf(_SC_LEVEL2_CACHE_SIZE) / 2, 128 << 10, 1 << 20);
  return bytes;
}

// Hands the loops a product whose B is panels `b_panel` apart. `add` puts it on top of C, in place of the bias.
template <class T>
void run_gemm(const Product& p, i64 b_panel, bool add, bool cold = false) {
  const Block& start = add ? p.c : p.bias;
  float_loops<T>().gemm({p.m, p.n, p.k, items<T>(p.a), p.a.row_stride, p.a.column_stride, items<T>(p.b), b_panel,
                         p.b.row_stride, items<T>(p.c), p.c.row_stride, items<T>(start), start.row_stride, cold});
}

// Packs a block of B that fits the second-level cache, and runs all of A past it. A is read where it lies.
template <class T>
void multiply_packed(const Product& p) {
  const FloatLoops<T>& loops = float_loops<T>();
  const i64 depth = even_piece(p.k, kDepthBytes / sizeof(T), 1);
  const i64 most_panels = std::max<i64>(cache_budget() / sizeof(T) / depth / loops.panel, 1);
  const i64 width = even_piece(p.n, most_panels * loops.panel, loops.panel);
  // The exception is a transposed A whose steps would crowd into a few sets of the cache, or each take a page.
  const i64 a_step = p.a.column_stride * sizeof(T);
  const bool copy_a = p.n >= 128 && (a_step % 4096 == 0 || a_step > 16384);
  constexpr i64 kCopiedRows = 960 / sizeof(T);  // An odd number of cache lines.
  const i64 height = copy_a ? kCopiedRows : p.m;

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
        run_gemm<T>(part, k * loops.panel, step > 0, !copy_a && p.m * p.k >= kColdElements);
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
  for (i64 step = 0; step < p.k; step += depth) {
    run_gemm<T>(p.part(0, p.m, 0, whole).terms(step, std::min(depth, p.k - step)), loops.panel, step > 0);
  }
  if (whole < p.n) multiply_packed<T>(p.part(0, p.m, whole, p.n - whole));
}

// For a few rows or columns, where both operands run along the summed axis.
template <class T>
void multiply_by_dots(const Product& p) {
  const auto dot = float_loops<T>().dot;
  for (i64 j = 0; j < p.n; ++j) {
    const T bias = p.bias.data ? items<T>(p.bias)[j] : 0;
    for (i64 i = 0; i < p.m; ++i) {
      *items<T>(p.c.from(i, j)) = dot(items<T>(p.a.from(i, 0)), items<T>(p.b.from(0, j)), p.k) + bias;
    }
  }
}

template <class T>
void multiply_floats(const Product& p) {
  if ((p.m <= 2 || p.n == 1) && p.k >= 32 && p.a.column_stride == 1 && p.b.row_stride == 1) {
    multiply_by_dots<T>(p);
  } else if (p.n == 1 && p.a.row_stride == 1 && p.c.row_stride == 1 && !p.bias.data) {
    multiply_streaming<T>({p.b.transposed(), p.a.transposed(), p.bias, p.c.transposed(), 1, p.m, p.k});
  } else if (p.m <= kFewRows && p.b.column_stride == 1) {
    multiply_streaming<T>(p);
  } else {
    multiply_packed<T>(p);
  }
}

void multiply_by_blas(const Product& p) {
  if (p.bias.data) copy_block(p.bias, p.c, p.m, p.n);
  blas_multiply(p.a, p.b, p.c, p.m, p.n, p.k, p.bias.data);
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

using Method = void (*)(const Product&);

Method method_for(const Product& p) {
  const DType dtype = p.c.dtype;
  if (dtype == DType::Int32) return multiply_integers<i32>;
  if (dtype == DType::Int64) return multiply_integers<i64>;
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

constexpr i64 kColumnUnit = 16;

// How many ways each axis of a product is cut.
struct Cuts {
  i64 m, n, k;
};

// Fetching an element from another core costs as much as some tens of multiply-adds. Kernels split an array along its
// outer axis, so a thread has its part at hand only if all the cuts are along that axis. For a weight's gradient, that
// is the summed axis.
Cuts choose_cuts(const Product& p, i64 pieces, bool may_cut_sums) {
  constexpr double kNear = 4, kFar = 32, kSecondPass = 200'000;
  Cuts best{};
  double least = INFINITY;
  for (i64 deep = 1; deep <= (may_cut_sums ? std::min(pieces, p.k / 32 + 1) : 1); ++deep) {
    for (i64 down = pieces / deep; down >= 1; --down) {
      if (pieces % (deep * down)) continue;
      const i64 across = pieces / deep / down;
      const double m = ceil_div(p.m, down), n = round_up(ceil_div(p.n, across), kColumnUnit), k = ceil_div(p.k, deep);
      const auto fetch = [&](double size, i64 outer_cuts) {
        return size * (kNear + (outer_cuts == pieces ? 0 : kFar * (pieces - 1) / pieces));
      };
      const double cost = m * n * k + fetch(m * k, p.a.column_stride == 1 ? down : deep) +
                          fetch(k * n, p.b.column_stride == 1 ? deep : across) + fetch(m * n, down) +
                          (deep > 1 ? 2 * kNear * m * n + kSecondPass : 0);
      if (cost < least) least = cost, best = {down, across, deep};
    }
  }
  return best;
}

// 16-bit matrices as float32, keeping a batch stride of zero.
Array widened(const Array& x) {
  Array distinct = x;
  if (x.strides[0] == 0) distinct.shape[0] = 1;
  const bool transposed = x.strides[2] != 1;
  const auto flip = [&](Array array) {
    if (transposed) std::swap(array.shape[1], array.shape[2]), std::swap(array.strides[1], array.strides[2]);
    return array;
  };
  Array wide = flip(converted(flip(distinct), DType::Float32));
  wide.strides = wide.broadcast_strides(x.shape);
  wide.shape = x.shape;
  return wide;
}

}  // namespace

void CpuBackend::matmul(const Array& a, const Array& b, const Array& bias, const Array& out) {
  if (is_half(a.dtype)) {
    const Array wide = is_half(out.dtype) ? Array::empty(out.shape, DType::Float32, *this) : out;
    matmul(widened(a), widened(b), converted(bias, DType::Float32), wide);
    if (is_half(out.dtype)) copy(wide, out);
    return;
  }

  const i64 batch = a.shape[0], m = a.shape[1], k = a.shape[2], n = b.shape[2];
  const auto first_matrix = [](const Array& x) { return Block(x.data(), x.dtype, x.strides[1], x.strides[2]); };
  Product first{
      first_matrix(a), first_matrix(b), {bias ? bias.data() : nullptr, out.dtype, 0, 1}, first_matrix(out), m, n, k};
  const Method method = method_for(first);

  const i64 work = std::min<double>(double(m + 8) * round_up(n, kColumnUnit) * k / 16 + 256, 1e9);
  const i64 shares = share_count(batch * work);
  const i64 pieces = batch >= 4 * shares ? 1 : shares / std::gcd(batch, shares);
  const Cuts cuts = pieces == 1 ? Cuts{1, 1, 1} : choose_cuts(first, pieces, batch == 1 && m * n <= kMaxPartialSums);
  // Each cut of the summed axis writes a result of its own.
  const Array partial = cuts.k > 1 ? Array::empty({1, cuts.k, m * n}, out.dtype, *this) : Array();
  if (partial) first.c.data = partial.data<char>();

  const i64 height = ceil_div(m, cuts.m), width = round_up(ceil_div(n, cuts.n), kColumnUnit),
            size = item_size(out.dtype);
  for_ranges(batch * pieces, ceil_div(work, pieces),
             [=, a_step = a.strides[0], b_step = b.strides[0]](i64 begin, i64 end) {
               for (i64 task = begin; task < end; ++task) {
                 const i64 row = task / cuts.n % cuts.m * height, column = task % cuts.n * width;
                 if (row >= m || column >= n) continue;
                 const i64 result = task / cuts.n / cuts.m, matrix = result / cuts.k, layer = result % cuts.k;
                 const i64 step = share_start(k, layer, cuts.k);
                 Product p = first.terms(step, share_start(k, layer + 1, cuts.k) - step);
                 p.a.data += matrix * a_step * size;
                 p.b.data += matrix * b_step * size;
                 p.c.data += result * m * n * size;
                 if (layer) p.bias.data = nullptr;
                 method(p.part(row, std::min(height, m - row), column, std::min(width, n - column)));
               }
             });
  if (partial) reduce(Reduction::Sum, partial, 1, out.reshaped({1, m * n}));
}

}  // namespace pd::cpu
