#include "ops/fourier.h"

#include <cmath>
#include <numbers>

#include "ops/layout.h"
#include "ops/tape.h"

namespace pd {
namespace {

// The cosine of `step` n-ths of a turn. Angles that mirror each other give the very same size, and right ones zero.
double cosine_of_turn(i64 step, i64 n) {
  step = std::min(step % n, n - step % n);
  return std::sin(std::numbers::pi * double(n - 4 * step) / double(2 * n));
}

// A transform as a linear map of real numbers, of which a complex one is two.
struct FourierMap {
  Fourier kind;
  i64 n;
  double scale;
  DType from, to;

  bool operator==(const FourierMap&) const = default;
  i64 inputs() const { return kind == Fourier::ToReal ? n / 2 + 1 : n; }
  i64 outputs() const { return kind == Fourier::FromReal ? n / 2 + 1 : n; }
  Dims shape() const { return {inputs() << is_complex(from), outputs() << is_complex(to)}; }
  DType real() const { return item_size(from) >> is_complex(from) == 8 ? DType::Float64 : DType::Float32; }

  template <class T>
  std::vector<T> entries() const {
    std::vector<T> all;
    const double turn = kind == Fourier::Forward || kind == Fourier::FromReal ? -1 : 1;
    std::vector<double> cosines(n), sines(n);
    for (i64 i = 0; i < n; ++i)
      cosines[i] = cosine_of_turn(i, n), sines[i] = turn * cosine_of_turn(4 * i + 3 * n, 4 * n);
    for (i64 i = 0; i < inputs(); ++i) {
      // All but frequency zero and the highest also stand for their mirror images.
      const double weight = kind == Fourier::ToReal && 2 * i % n ? 2 * scale : scale;
      for (int imaginary = 0; imaginary <= is_complex(from); ++imaginary) {
        for (i64 j = 0; j < outputs(); ++j) {
          const double c = weight * cosines[i * j % n], s = weight * sines[i * j % n];
          all.push_back(imaginary ? -s : c);
          if (is_complex(to)) all.push_back(imaginary ? c : s);
        }
      }
    }
    return all;
  }

  // Each thread keeps its latest few, outside the memory that is counted as tensors'.
  Array matrix() const {
    constexpr size_t kKept = 16;
    static thread_local std::vector<std::pair<FourierMap, Array>> kept;
    for (const auto& [map, matrix] : kept) {
      if (map == *this) return matrix;
    }
    const auto made = [&]<class T>(T) {
      const auto values = std::make_shared<std::vector<T>>(entries<T>());
      return std::make_shared<Storage>(cpu_backend(), values->size() * sizeof(T), values->data(), values);
    };
    if (kept.size() == kKept) kept.erase(kept.begin());
    const Array flat{real() == DType::Float64 ? made(double()) : made(float()), 0, real()};
    return kept.emplace_back(*this, flat.reshaped({1, shape()[0], shape()[1]})).second;
  }
};

// The map along an axis, or its transpose, which is its gradient.
struct ShortFourier : Primitive<ShortFourier> {
  const char* call;
  FourierMap map;
  int axis;
  bool transposed;

  ShortFourier(const char* call, const FourierMap& map, int axis, bool transposed)
      : call(call), map(map), axis(axis), transposed(transposed) {}
  const char* name() const override { return call; }

  Tensors infer(Inputs in) override {
    Dims shape = in[0]->shape;
    shape[axis] = transposed ? map.inputs() : map.outputs();
    return one(unfilled(shape, transposed ? map.from : map.to, in[0]->backend()));
  }

  void run(Arrays in, Arrays out) const override {
    const int last = in[0]->ndim() - 1;
    const Array matrix = transposed ? swapped(map.matrix(), 1, 2) : map.matrix(), target = swapped(*out[0], axis, last);
    const Array result = target.contiguous() ? target : Array::empty(target.shape, target.dtype, cpu_backend());
    const auto rows_of = [&](Array x, i64 width) {
      x.dtype = matrix.dtype;
      return x.reshaped({1, x.shape.product(0, last), width});
    };
    const Array source = dense(swapped(*in[0], axis, last), transposed ? map.to : map.from);
    cpu_backend().matmul(rows_of(source, matrix.shape[1]), matrix, {}, rows_of(result, matrix.shape[2]));
    if (!target.contiguous()) copy_array(result, target);
  }

  void grad(Backward& b) const override {
    b.results[0] = apply(ShortFourier(call, map, axis, !transposed), {b.grads[0]});
  }
};

}  // namespace

Tensor short_fourier(const char* call, Fourier kind, const Tensor& x, int axis, i64 n, double scale) {
  FourierMap map{kind, n, scale, x->dtype};
  map.to = kind == Fourier::ToReal ? map.real() : promote(x->dtype, DType::Complex64);
  return apply(ShortFourier(call, map, axis, false), {x});
}

}  // namespace pd
