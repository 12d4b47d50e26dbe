#include <cmath>

#include "ops/chain.h"
#include "ops/layout.h"
#include "ops/ops.h"
#include "ops/tape.h"

namespace pd {
namespace {

struct Reduce : Primitive<Reduce> {
  Reduction reduction;
  bool average;
  std::optional<Dims> axes;
  bool keepdim;
  std::optional<DType> wanted;
  Dims kept;      // The input's shape, with ones for the reduced axes.
  i64 count = 1;  // Elements that go into each result.

  Reduce(Reduction reduction, bool average, const std::optional<Dims>& axes, bool keepdim, std::optional<DType> wanted)
      : reduction(reduction), average(average), axes(axes), keepdim(keepdim), wanted(wanted) {}

  bool is_norm() const { return reduction == Reduction::Norm; }
  bool accumulates() const { return reduction == Reduction::Sum || reduction == Reduction::Prod || is_norm(); }
  bool finds_index() const { return reduction == Reduction::ArgMax || reduction == Reduction::ArgMin; }
  bool follows_autocast() const override { return !finds_index() && !is_norm(); }
  const char* name() const override {
    constexpr const char* names[] = {"sum", "prod", "max", "min", "argmax", "argmin", "norm"};
    return average ? "mean" : names[int(reduction)];
  }
  Form form() const override {
    u32 ones = 0;
    for (int i = 0; i < kept.size(); ++i) ones |= u32(kept[i] == 1) << i;
    return reduction == Reduction::Sum ? form_of(SumForm{ones, average}) : Form{kFoldKind};
  }

  Tensors infer(Inputs in) override {
    const Array& x = *in[0];
    unsigned reduced = axes ? 0 : ~0u;
    for (const i64 axis : axes.value_or(Dims())) {
      const unsigned bit = 1u << checked_axis(name(), axis, std::max(x.ndim(), 1));
      if (reduced & bit) fail(ValueError, name(), ": the axes ", *axes, " name one axis twice");
      reduced |= bit;
    }
    if (finds_index() && axes && axes->size() != 1) fail(ValueError, name(), ": it takes one axis, not ", *axes);
    Dims shape;
    for (int i = 0; i < x.ndim(); ++i) {
      kept.push_back(reduced >> i & 1 ? 1 : x.shape[i]);
      if (reduced >> i & 1) count *= x.shape[i];
      if (keepdim || !(reduced >> i & 1)) shape.push_back(kept.back());
    }
    if (is_norm()) require_float(name(), x);
    if (!accumulates() && is_complex(x.dtype)) fail(TypeError, name(), ": it is not defined for ", x.dtype);
    if (!accumulates() && count == 0) fail(ValueError, name(), ": it cannot reduce an empty axis of shape ", x.shape);
    const bool widens = finds_index() || (reduction == Reduction::Sum && !is_inexact(x.dtype));
    return one(unfilled(shape, accumulates() && wanted ? *wanted : (widens ? DType::Int64 : x.dtype), x.backend()));
  }

  void run(Arrays in, Arrays out) const override {
    if (count == 0) return fill(*out[0], average ? NAN : double(reduction == Reduction::Prod));
    Array x = *in[0], result = out[0]->reshaped(kept);
    // A transposed input is read as it lies in memory. A flat index, though, counts in the order of the axes.
    if (!x.contiguous() && (axes || !finds_index())) {
      for (int i = 1; i < x.ndim(); ++i) {
        for (int at = i; at > 0 && std::abs(x.strides[at - 1]) < std::abs(x.strides[at]); --at) {
          x = swapped(x, at - 1, at);
          result = swapped(result, at - 1, at);
        }
      }
    }
    if (finds_index()) x = dense(x);
    if (result.contiguous()) return fold(x, result);
    const Array in_order = Array::empty(result.shape, result.dtype, result.backend());
    fold(x, in_order);
    copy_array(in_order, result);
  }

  // One kernel call for each run of neighbouring reduced axes, from the last. `out` has size one along those.
  void fold(Array x, const Array& out) const {
    const Dims& kept = out.shape;
    Dims shape = x.shape;
    for (;;) {
      int end = shape.size();
      while (end > 0 && shape[end - 1] == kept[end - 1]) --end;
      int begin = end;
      while (begin > 0 && kept[begin - 1] == 1) --begin;
      const auto around = [&](int from) -> Dims {
        return {shape.product(0, from), shape.product(from, end), shape.product(end, shape.size())};
      };
      // A run with gaps in it is read where it lies if its last axis is long enough to be worth a call of its own.
      std::optional<Array> lines = try_reshape(x, around(begin));
      if (!lines && end > begin + 1 && shape[end - 1] >= 32 && (lines = try_reshape(x, around(end - 1))))
        begin = end - 1;
      if (!lines) lines = dense(x, around(begin));
      const Dims folded{lines->shape[0], lines->shape[2]};
      std::fill(shape.begin() + begin, shape.begin() + end, 1);
      if (shape == kept) return x.backend().reduce(reduction, *lines, average ? 1.0 / count : 1, out.reshaped(folded));
      const DType wide = is_inexact(x.dtype) ? compute_dtype(x.dtype) : DType::Int64;
      const Array partial = Array::empty(folded, accumulates() ? wide : x.dtype, x.backend());
      x.backend().reduce(reduction, *lines, 1, partial);
      x = partial;
    }
  }

  unsigned saves(unsigned) const override {
    return reduction == Reduction::Sum ? 0 : input_bit(0) | (reduction == Reduction::Prod ? 0 : output_bit(0));
  }

  void grad(Backward& b) const override {
    const Tensor g = reshape(b.grads[0], kept);
    if (reduction == Reduction::Sum) {
      b.results[0] = broadcast_to(as_dtype(average ? g / double(count) : g, b.target(0).dtype), b.target(0).shape);
      return;
    }
    const Tensor x = b.input(0);
    if (is_norm()) {
      // At zero, the gradient is zero.
      const DType wide = compute_dtype(x->dtype);
      const Tensor norms = as_dtype(reshape(b.output(0), kept), wide);
      const Tensor factor = as_dtype(g, wide) / each(Row::where, each(Row::equal, norms, 0.0), HUGE_VAL, norms);
      b.results[0] = as_dtype(as_dtype(x, wide) * factor, x->dtype);
      return;
    }
    const auto total = [&](const Tensor& values) { return reduce(Reduction::Sum, values, axes, true); };
    if (reduction != Reduction::Prod) {
      // Ties share the gradient. A NaN is the result wherever there is one.
      const Tensor chosen = each(Row::logical_or, each(Row::equal, x, reshape(b.output(0), kept)), each(Row::isnan, x));
      b.results[0] = each(Row::where, chosen, g / total(chosen), 0.0);
      return;
    }
    // The product of the other elements, without dividing by zero. If just one of them is zero, `lone` is that very
    // element, which keeps the second derivative right.
    const Tensor zero = each(Row::equal, x, 0.0), rest = each(Row::where, zero, 1.0, x);
    if (!b.taped()) {
      const Tensor zeros = total(zero), all = g * conj(reduce(Reduction::Prod, rest, axes, true));
      const auto if_zeros = [&](double count) { return each(Row::where, each(Row::equal, zeros, count), all, 0.0); };
      b.results[0] = each(Row::where, zero, if_zeros(1), if_zeros(0) / conj(rest));
      return;
    }
    const Tensor own = each(Row::where, zero, x, 0.0);
    const Tensor other_zeros = total(zero) - zero, lone = total(own) - own;
    const Tensor factor =
        each(Row::where, each(Row::equal, other_zeros, 0.0), 1.0, lone * each(Row::equal, other_zeros, 1.0));
    b.results[0] = g * conj(reduce(Reduction::Prod, rest, axes, true) / rest * factor);
  }
};

// Kernels widen floats as they read them. Any other change of dtype is a cast that comes first.
Tensor cast_first(const Tensor& x, std::optional<DType> dtype) {
  return !dtype || (is_half(x->dtype) && *dtype == DType::Float32) ? x : as_dtype(x, *dtype);
}

}  // namespace

Tensor reduce(Reduction reduction, const Tensor& x, const std::optional<Dims>& axes, bool keepdim,
              std::optional<DType> dtype) {
  return apply(Reduce(reduction, false, axes, keepdim, dtype), {cast_first(x, dtype)});
}

Tensor mean(const Tensor& x, const std::optional<Dims>& axes, bool keepdim, std::optional<DType> dtype) {
  const Tensor source = cast_first(x, dtype);
  if (is_inexact(source->dtype)) return apply(Reduce(Reduction::Sum, true, axes, keepdim, dtype), {source});
  Reduce op(Reduction::Sum, false, axes, keepdim, DType::Float64);
  const Tensor total = apply(op, {source});
  if (op.count == 0) fail(ValueError, "mean: an empty ", source->dtype, " tensor has none");
  return cast(total / double(op.count), source->dtype);
}

Tensor sum_to(const Tensor& x, const Dims& shape, DType dtype) {
  if (x->shape == shape) return x;
  const int added = x->ndim() - shape.size();
  Dims axes;
  for (int i = 0; i < x->ndim(); ++i) {
    if (i < added || shape[i - added] != x->shape[i]) axes.push_back(i);
  }
  const Tensor total = apply(Reduce(Reduction::Sum, false, axes, false, dtype), {x});
  return total->shape == shape ? total : reshape(total, shape);
}

}  // namespace pd
