#include "cpu/reflections.h"

#include "cpu/blas.h"
#include "cpu/lapack.h"
#include "cpu/pool.h"

namespace pd::cpu {
namespace {

// The product of a panel's reflections, as I + V T V'. All matrices here are transposed, so they are stored by rows.
template <class T>
class Panel {
 public:
  // `vectors` is [width, m], and `triangle` is [width, width].
  Panel(T* vectors, T* triangle, i64 width, i64 m)
      : vectors_(vectors, m, 1), triangle_(triangle, width, 1), width_(width), m_(m) {}

  // From what geqrf has left.
  void gather(const T* packed, i64 stride, const T* scales) const {
    T *const v = reinterpret_cast<T*>(vectors_.data), *const t = reinterpret_cast<T*>(triangle_.data);
    for (i64 j = 0; j < width_; ++j) {
      std::fill_n(v + j * m_, j, T(0));
      v[j * m_ + j] = 1;
      std::copy(packed + j * stride + j + 1, packed + j * stride + m_, v + j * m_ + j + 1);
    }
    T products[kPanelColumns * kPanelColumns];
    blas_multiply(vectors_, vectors_.transposed(), {products, width_, 1}, width_, width_, m_, false);
    std::fill_n(t, width_ * width_, T(0));
    for (i64 j = 0; j < width_; ++j) {
      for (i64 k = 0; k < j; ++k) {
        const T weight = -scales[j] * products[j * width_ + k];
        for (i64 i = 0; i <= k; ++i) t[j * width_ + i] += weight * t[k * width_ + i];
      }
      t[j * width_ + j] = -scales[j];
    }
  }

  // Multiplies `count` columns by it, or by its transpose.
  void reflect(const Block& columns, i64 count, bool transposed) const {
    if (count == 0) return;
    for_ranges(count, m_, [&](i64 first, i64 last) {
      Workspace workspace;
      const i64 rows = last - first;
      const Block part = columns.from(first, 0), dots(workspace.take<T>(rows * width_), width_, 1),
                  weights(workspace.take<T>(rows * width_), width_, 1);
      blas_multiply(part, vectors_.transposed(), dots, rows, width_, m_, false);
      blas_multiply(dots, transposed ? triangle_.transposed() : triangle_, weights, rows, width_, width_, false);
      blas_multiply(weights, vectors_, part, rows, m_, width_, true);
    });
  }

 private:
  Block vectors_, triangle_;
  i64 width_, m_;
};

}  // namespace

void qr_by_panels(const Block& a, i64 m, i64 n, const Block& q, i64 columns) {
  visit_float(a.dtype, [&]<class T>(T) {
    Workspace workspace;
    std::vector<Panel<T>> panels;
    for (i64 at = 0; at < std::min(m, n); at += kPanelColumns) {
      const i64 width = std::min(kPanelColumns, std::min(m, n) - at);
      T *const corner = reinterpret_cast<T*>(a.from(at, at).data), scales[kPanelColumns], work[kPanelColumns];
      lapack(a.dtype).geqrf(kByColumns, m - at, width, corner, m, scales, work, kPanelColumns);
      panels.emplace_back(workspace.take<T>(width * (m - at)), workspace.take<T>(width * width), width, m - at);
      panels.back().gather(corner, m, scales);
      panels.back().reflect(a.from(at, at + width).transposed(), n - at - width, true);
    }
    if (columns == 0) return;
    T* const basis = reinterpret_cast<T*>(q.data);
    std::fill_n(basis, m * columns, T(0));
    for (i64 i = 0; i < columns; ++i) basis[i * m + i] = 1;
    for (i64 at = std::ssize(panels) * kPanelColumns; (at -= kPanelColumns) >= 0;)
      panels[at / kPanelColumns].reflect(q.from(at, at).transposed(), columns - at, false);
  });
}

}  // namespace pd::cpu
