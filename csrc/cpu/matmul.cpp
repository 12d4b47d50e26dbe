// Matrix products. Threads take whole matrices, or rectangles of one result; the summed axis is never split.
#include <unistd.h>

#include <numeric>

#include "cpu/backend.h"
#include "cpu/blas.h"
#include "cpu/pool.h"

namespace pd::cpu {
namespace {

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
};

template <class T>
T* items(const Block& block) {
  return reinterpret_cast<T*>(block.data);
}

// The size of the fewest equal pieces that are no larger than `limit`, a multiple of `unit`.
i64 even_piece(i64 size, i64 limit, i64 unit) { return round_up(ceil_div(size, ceil_div(size, limit)), unit); }

// Packs a block of B that fits the second-level cache, and runs all of A past it. A is read where it lies, unless it is
// transposed.
template <class T>
void multiply_packed(const Product& p) {
  const FloatLoops<T>& loops = float_loops<T>();
  static const i64 kDepth = 384, kRows = 96, kBytes = 512 << 10;
  const i64 depth = even_piece(p.k, kDepth, 1);
  const i64 width =
      even_piece(p.n, std::max<i64>(kBytes / sizeof(T) / depth / loops.panel, 1) * loops.panel, loops.panel);
  const bool pack_a = p.a.column_stride != 1 && p.k > 1;
  const i64 height = pack_a ? even_piece(p.m, kRows, kSliver) : p.m, sliver = depth * kSliver + 16;

  Workspace workspace;
  T* panels = workspace.take<T>(depth * width);
  T* slivers = pack_a ? workspace.take<T>(height / kSliver * sliver) : nullptr;
  for (i64 column = 0; column < p.n; column += width) {
    for (i64 step = 0; step < p.k; step += depth) {
      const i64 n = std::min(width, p.n - column), k = std::min(depth, p.k - step);
      loops.pack_panels(items<T>(p.b.from(step, column)), k, n, p.b.row_stride, p.n == 1 ? 1 : p.b.column_stride,
                        panels);
      for (i64 row = 0; row < p.m; row += height) {
        const Product part = p.part(row, std::min(height, p.m - row), column, n);
        const Block& start = step ? part.c : part.bias;
        const T* a = items<T>(part.a.from(0, step));
        Gemm<T> gemm{part.m,
                     n,
                     k,
                     a,
                     kSliver * p.a.row_stride,
                     p.a.row_stride,
                     1,
                     panels,
                     k * loops.panel,
                     loops.panel,
                     items<T>(part.c),
                     p.c.row_stride,
                     items<T>(start),
                     start.row_stride};
        if (pack_a) {
          loops.pack_slivers(a, k, part.m, p.a.column_stride, sliver, slivers);
          gemm.a = slivers, gemm.a_sliver = sliver, gemm.a_row = 1, gemm.a_step = kSliver;
        }
        loops.gemm(gemm);
      }
    }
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
  static const bool blas = 0;
  if (is_float(dtype) && (!fits || !blas))
    return dtype == DType::Float32 ? multiply_packed<float> : multiply_packed<double>;
  if (!fits) {
    fail(ValueError, "matmul: complex matrices of [", p.m, ", ", p.k, "] and [", p.k, ", ", p.n,
         "] have a size or stride past 2^31 - 1; multiply them in parts");
  }
  load_blas();
  return multiply_by_blas;
}

// How many ways to cut the rows when a product is cut into `pieces`; the columns make up the rest.
i64 row_cuts(const Product& p, i64 pieces, i64 column_unit) {
  i64 best = 1;
  double least = INFINITY;
  for (i64 cuts = pieces; cuts >= 1; --cuts) {
    if (pieces % cuts) continue;
    const double rows = ceil_div(p.m, cuts), columns = round_up(ceil_div(p.n, pieces / cuts), column_unit);
    // The arithmetic, and then fetching the operands. Rows of A are likely to be in the cache of the thread that gets
    // them, since other kernels split by rows too.
    static const i64 kA = 16, kB = 8;
    const double cost = rows * columns + kB * columns + (p.a.column_stride == 1 ? kA : kB) * rows;
    if (cost < least) least = cost, best = cuts;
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
  const auto product = [&](i64 i) {
    const auto matrix = [&](const Array& x) {
      return Block(x.data<char>() + i * x.strides[0] * item_size(x.dtype), x.dtype, x.strides[1], x.strides[2]);
    };
    return Product{matrix(a), matrix(b), {bias ? bias.data() : nullptr, out.dtype, 0, 1}, matrix(out), m, n, k};
  };
  const Method method = method_for(product(0));

  constexpr i64 kColumnUnit = 16;
  const i64 work = std::min<double>(double(m + 8) * round_up(n, kColumnUnit) * k / 16 + 256, 1e9);
  const i64 shares = share_count(batch * work);
  const i64 pieces = batch >= 4 * shares ? 1 : shares / std::gcd(batch, shares);
  const i64 down = row_cuts(product(0), pieces, kColumnUnit), across = pieces / down;
  const i64 height = ceil_div(m, down), width = round_up(ceil_div(n, across), kColumnUnit);
  for_ranges(batch * pieces, ceil_div(work, pieces), [&](i64 first, i64 last) {
    for (i64 task = first; task < last; ++task) {
      const i64 row = task % pieces / across * height, column = task % across * width;
      if (row >= m || column >= n) continue;
      method(product(task / pieces).part(row, std::min(height, m - row), column, std::min(width, n - column)));
    }
  });
}

}  // namespace pd::cpu
