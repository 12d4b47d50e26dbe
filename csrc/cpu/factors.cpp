// Deals a stack's matrices out to the threads: small real ones to simd/elimination.cpp, and the others to LAPACK.
#include "core/factors.h"

#include <atomic>
#include <cmath>
#include <complex>
#include <cstring>

#include "cpu/elimination_loops.h"
#include "cpu/family_loops.h"
#include "cpu/lapack.h"
#include "cpu/pool.h"
#include "cpu/reflections.h"

namespace pd::cpu {

PD_FAMILY_LOOPS(EliminationLoops, elimination_loops, install_eliminations)

namespace {

// Up to this many elements, a matrix is computed in double precision, as in the lanes.
constexpr i64 kMostWidened = kLaneRows * kLaneRows;

// As copy_block(), which takes longer to choose its way than to copy a tiny matrix.
void move_matrix(const Block& from, const Block& to, i64 rows, i64 columns) {
  if (rows * columns > kMostWidened || is_complex(to.dtype)) return copy_block(from, to, rows, columns);
  visit_float(from.dtype, [&]<class From>(From) {
    visit_float(to.dtype, [&]<class To>(To) {
      for (i64 i = 0; i < rows; ++i) {
        const From* const source = reinterpret_cast<const From*>(from.data) + i * from.row_stride;
        To* const target = reinterpret_cast<To*>(to.data) + i * to.row_stride;
        for (i64 j = 0; j < columns; ++j) target[j * to.column_stride] = source[j * from.column_stride];
      }
    });
  });
}

DType real_part(DType dtype) {
  return dtype == DType::Complex64 ? DType::Float32 : (dtype == DType::Complex128 ? DType::Float64 : dtype);
}

// Writes the product of n pivots as element `at` of the outputs of Factoring::Det. T is double or complex.
template <class T>
void write_determinant(const T* pivots, i64 n, Arrays out, i64 at) {
  const auto put = [at]<class Value>(const Array& array, Value value) {
    using Narrow = std::conditional_t<std::is_same_v<Value, double>, float, std::complex<float>>;
    item_size(array.dtype) == sizeof(Value) ? void(array.data<Value>()[at] = value)
                                            : void(array.data<Narrow>()[at] = Narrow(value));
  };
  T product = 1, sign = 1;
  bool in_range = true;
  for (i64 i = 0; i < n; ++i) in_range &= std::isnormal(std::abs(product *= pivots[i]));
  if (in_range && out.size() == 1) return put(*out[0], product);
  double logarithm = 0;
  for (const T factor : in_range ? std::span<const T>(&product, 1) : std::span(pivots, n)) {
    const double size = std::abs(factor);
    sign *= size == 0 ? T(0) : (std::isinf(size) ? T(std::copysign(1.0, std::real(factor))) : factor / size);
    logarithm += std::log(size);
  }
  if (sign == T(0)) sign = 0;  // Never a negative zero.
  if (out.size() == 1) return put(*out[0], sign * std::exp(logarithm));
  put(*out[0], sign);
  put(*out[1], logarithm);
}

bool by_lanes(Factoring kind, Arrays in, Arrays out, i64 first, i64 last) {
  const int n = in[0]->shape.back(), m = kind == Factoring::Det ? 0 : out[0]->shape.back();
  const bool wide = in[0]->dtype == DType::Float64;
  const i64 size = item_size(in[0]->dtype);
  const EliminationLoops& loops = elimination_loops();
  if (kind != Factoring::Det) {
    const auto& loop = is_triangular(kind)           ? loops.substitute
                       : kind == Factoring::Cholesky ? loops.cholesky
                       : kind == Factoring::Solve    ? loops.solve
                                                     : loops.cofactors;
    return loop[wide]({last - first, n, m, in[0]->data<char>() + first * n * n * size,
                       in.size() > 1 ? in[1]->data<char>() + first * n * m * size : nullptr,
                       out[0]->data<char>() + first * n * m * size, is_upper(kind), is_unit(kind)});
  }
  constexpr i64 kRun = 64;
  for (double pivots[kRun * kLaneRows]; first < last; first += kRun) {
    const i64 count = std::min(kRun, last - first);
    loops.pivots[wide]({count, n, 0, in[0]->data<char>() + first * n * n * size, nullptr, pivots});
    for (i64 i = 0; i < count; ++i) write_determinant(pivots + i * n, n, out, first + i);
  }
  return true;
}

// One matrix of the stack, in LAPACK's hands.
class Job {
 public:
  Job(Arrays in, Arrays out, DType dtype, i64 at)
      : in_(in), out_(out), dtype_(dtype), at_(at), m_(rows_of(*in[0])), n_(in[0]->shape.back()) {}

  Factored run(Factoring kind) {
    if (kind == Factoring::Cholesky) return cholesky();
    if (kind == Factoring::QR) return qr();
    if (kind == Factoring::SVD) return svd();
    if (kind == Factoring::Eigh) return eigh();
    if (kind == Factoring::LU) return lu();
    if (is_triangular(kind)) return substitute(is_upper(kind), is_unit(kind));
    return kind == Factoring::Solve ? solve() : det();
  }

 private:
  static i64 rows_of(const Array& x) { return x.shape[x.ndim() - 2]; }
  Block matrix_in(const Array& x) const {
    return Block(x.data(), x.dtype, x.shape.back(), 1).from(at_ * rows_of(x), 0);
  }
  Block blank(i64 rows, i64 columns) {
    return {workspace_.take<char>(rows * columns * item_size(dtype_)), dtype_, 1, rows};
  }
  Block read(const Array& x, i64 room = 0) {
    const Block work = blank(rows_of(x), std::max(x.shape.back(), room));
    move_matrix(matrix_in(x), work, rows_of(x), x.shape.back());
    return work;
  }
  void write(const Block& work, const Array& x) const { move_matrix(work, matrix_in(x), rows_of(x), x.shape.back()); }
  void write_reals(const Block& work, const Array& x) const {
    const i64 count = x.shape.back();
    move_matrix({work.data, real_part(dtype_), 0, 1}, Block(x.data(), x.dtype, count, 1).from(at_, 0), 1, count);
  }
  // Writes one triangle, and zeros.
  void write_triangle(const Block& work, const Array& x, bool upper) const {
    write(work, x);
    const Block target = matrix_in(x);
    for (i64 i = 0, n = x.shape.back(); i < rows_of(x); ++i)
      std::memset(target.from(i, upper ? 0 : i + 1).data, 0, (upper ? std::min(i, n) : n - i - 1) * item_size(x.dtype));
  }

  // LAPACK's iterations print, hang or return nonsense on anything else.
  bool finite(const Block& a, bool lower) const {
    bool all = true;
    visit_float(real_part(dtype_), [&]<class T>(T) {
      for (i64 j = 0; j < n_; ++j) {
        const T *const begin = reinterpret_cast<T*>(a.from(lower ? j : 0, j).data), *const end = reinterpret_cast<T*>(
                                                                                        a.from(m_, j).data);
        all &= std::all_of(begin, end, [](T x) { return std::isfinite(x); });
      }
    });
    return all;
  }
  static Factored outcome(int status) {
    if (status <= -1010) throw std::bad_alloc();
    return status ? Factored::Failed : Factored::Done;
  }

  Factored cholesky() {
    const Block a = read(*in_[0]);
    const int status = lapack_.potrf(kByColumns, 'L', n_, a.data, n_);
    write_triangle(a, *out_[0], false);
    return outcome(status);
  }

  Factored qr() {
    const i64 k = std::min(m_, n_), columns = out_.size() > 1 ? out_[0]->shape.back() : 0;
    if (!is_complex(dtype_) && k > 2 * kPanelColumns) {
      const Block a = read(*in_[0]), q = blank(m_, columns);
      qr_by_panels(a, m_, n_, q, columns);
      write_triangle(a, *out_.back(), true);
      if (columns) write(q, *out_[0]);
      return Factored::Done;
    }
    const Block a = read(*in_[0], columns), scales = blank(k, 1);
    // With few reflections LAPACK uses no blocks, and one row is enough.
    const i64 room = (k > kPanelColumns ? kWorkRows : 1) * std::max(n_, columns);
    const Block work = blank(room, 1);
    lapack_.geqrf(kByColumns, m_, n_, a.data, m_, scales.data, work.data, room);
    write_triangle(a, *out_.back(), true);
    if (columns == 0) return Factored::Done;
    lapack_.orgqr(kByColumns, m_, columns, k, a.data, m_, scales.data, work.data, room);
    write(a, *out_[0]);
    return Factored::Done;
  }

  Factored svd() {
    const Block a = read(*in_[0]);
    if (!finite(a, false)) return Factored::NotFinite;
    const bool vectors = out_.size() > 1;
    const i64 left = vectors ? out_[0]->shape.back() : 0, right = vectors ? rows_of(*out_[2]) : 1;
    const Block s = blank(std::min(m_, n_), 1), u = blank(m_, left), vh = blank(right, n_);
    const char job = vectors ? (left == right ? 'S' : 'A') : 'N';
    const int status = lapack_.gesdd(kByColumns, job, m_, n_, a.data, m_, s.data, u.data, m_, vh.data, right);
    write_reals(s, *out_[vectors]);
    if (vectors) write(u, *out_[0]), write(vh, *out_[2]);
    return outcome(status);
  }

  Factored eigh() {
    const Block a = read(*in_[0]), values = blank(n_, 1);
    if (!finite(a, true)) return Factored::NotFinite;
    const int status = lapack_.syevd(kByColumns, out_.size() > 1 ? 'V' : 'N', 'L', n_, a.data, n_, values.data);
    write_reals(values, *out_[0]);
    if (out_.size() > 1) write(a, *out_[1]);
    return outcome(status);
  }

  Factored solve() {
    const Block a = read(*in_[0]), b = in_.size() > 1 ? read(*in_[1]) : identity();
    int* const swaps = workspace_.take<int>(n_);
    if (lapack_.getrf(kByColumns, n_, n_, a.data, n_, swaps)) return Factored::Failed;
    for_ranges(out_[0]->shape.back(), n_ * n_ / 16, [&](i64 first, i64 last) {
      lapack_.getrs(kByColumns, 'N', n_, last - first, a.data, n_, swaps, b.from(0, first).data, n_);
    });
    write(b, *out_[0]);
    return Factored::Done;
  }

  Factored substitute(bool upper, bool unit) {
    const Block a = read(*in_[0]), b = read(*in_[1]);
    const std::complex<float> narrow = 1;
    const std::complex<double> wide = 1;
    const void* const one = real_part(dtype_) == DType::Float64 ? static_cast<const void*>(&wide) : &narrow;
    for_ranges(out_[0]->shape.back(), n_ * n_ / 32, [&](i64 first, i64 last) {
      const int n = n_, sides = last - first;
      lapack_.trsm("L", upper ? "U" : "L", "N", unit ? "U" : "N", &n, &sides, one, a.data, &n, b.from(0, first).data,
                   &n);
    });
    write(b, *out_[0]);
    return Factored::Done;
  }

  Factored lu() {
    const Block a = read(*in_[0]);
    lapack_.getrf(kByColumns, m_, n_, a.data, m_, out_[1]->data<int>() + at_ * std::min(m_, n_));
    write(a, *out_[0]);
    return Factored::Done;
  }

  Block identity() {
    const Block ones = blank(n_, n_);
    const double one = 1;
    std::memset(ones.data, 0, n_ * n_ * item_size(dtype_));
    copy_block({&one, 0, 0}, {ones.data, dtype_, 0, n_ + 1}, 1, n_);
    return ones;
  }

  Factored det() {
    const Block a = read(*in_[0]);
    int* const swaps = workspace_.take<int>(n_);
    lapack_.getrf(kByColumns, n_, n_, a.data, n_, swaps);
    const auto multiply = [&]<class T>(T, DType wide) {
      T* const pivots = workspace_.take<T>(n_);
      copy_block({a.data, dtype_, 0, n_ + 1}, {pivots, wide, 0, 1}, 1, n_);
      for (i64 i = 0; i < n_; ++i) pivots[i] = swaps[i] == i + 1 ? pivots[i] : -pivots[i];
      write_determinant(pivots, n_, out_, at_);
    };
    is_complex(dtype_) ? multiply(std::complex<double>(), DType::Complex128) : multiply(double(), DType::Float64);
    return Factored::Done;
  }

  const Arrays in_, out_;
  const DType dtype_;
  const i64 at_, m_, n_;
  const Lapack& lapack_ = lapack(dtype_);
  Workspace workspace_;
};

struct CpuFactorKernels final : FactorKernels {
  Factored factorize(Factoring kind, Arrays in, Arrays out) override {
    const Array& a = *in[0];
    const i64 n = a.shape.back(), size = n * a.shape[a.ndim() - 2], count = a.numel() / size;
    const bool eliminates =
        kind != Factoring::QR && kind != Factoring::SVD && kind != Factoring::Eigh && kind != Factoring::LU;
    const bool lanes = eliminates && !is_complex(a.dtype) && std::max(n, in.back()->shape.back()) <= kLaneRows;
    const DType dtype = size <= kMostWidened ? promote(a.dtype, DType::Float64) : a.dtype;
    if (!lanes) lapack(dtype);
    std::atomic<Factored> result = Factored::Done;
    for_ranges(count, lanes ? size * n : 512 + size * n, [&](i64 first, i64 last) {
      if (lanes && !by_lanes(kind, in, out, first, last)) result = Factored::Failed;
      for (i64 at = first; !lanes && at < last; ++at) {
        if (const Factored found = Job(in, out, dtype, at).run(kind); found != Factored::Done) result = found;
      }
    });
    return result;
  }
};

}  // namespace
}  // namespace pd::cpu

pd::FactorKernels& pd::FactorKernels::on_cpu() {
  static cpu::CpuFactorKernels kernels;
  return kernels;
}
