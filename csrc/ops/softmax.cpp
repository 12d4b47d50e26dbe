#include "core/losses.h"
#include "ops/channels.h"
#include "ops/layout.h"
#include "ops/ops.h"
#include "ops/tape.h"

namespace pd {
namespace {

Array as_rows(const Array& x) { return dense(x, {x.numel() / x.shape.back(), x.shape.back()}); }

// Whether to work on neighbouring samples side by side, as ColumnSoftmax does. Along any other axis than the last, only
// that can.
bool goes_by_columns(const Array& x, int axis) {
  if (x.backend().is_gpu()) return false;
  if (axis + 1 < x.ndim()) return x.shape.product(axis + 1, x.ndim()) >= 16 && x.shape[axis] <= 2048;
  return x.shape[axis] < 32 && x.shape.product(0, axis) >= 16;
}

Array as_columns(const Array& x, int axis) {
  const i64 outer = x.shape.product(0, axis), classes = x.shape[axis], inner = x.shape.product(axis + 1, x.ndim());
  return inner == 1 ? dense(x, {1, outer, classes}) : swapped(dense(x, {outer, classes, inner}), 1, 2);
}

struct SoftmaxGrad : Primitive<SoftmaxGrad> {
  bool log;
  int axis;

  SoftmaxGrad(bool log, int axis) : log(log), axis(axis) {}
  const char* name() const override { return "softmax_grad"; }
  Tensors infer(Inputs in) override { return one(unfilled(in[1]->shape, in[1]->dtype, in[1]->backend())); }
  void run(Arrays in, Arrays out) const override {
    if (goes_by_columns(*out[0], axis)) {
      return ColumnSoftmax::on_cpu().backward(log, as_columns(*in[0], axis), as_columns(*in[1], axis),
                                              as_columns(*out[0], axis));
    }
    out[0]->backend().softmax_grad(log, as_rows(*in[0]), as_rows(*in[1]), as_rows(*out[0]));
  }
};

struct Softmax : Primitive<Softmax> {
  bool log;
  int axis;  // The last, or one that goes by columns.

  Softmax(bool log, int axis) : log(log), axis(axis) {}
  const char* name() const override { return log ? "log_softmax" : "softmax"; }
  bool follows_autocast() const override { return true; }

  Tensors infer(Inputs in) override {
    require_float(name(), *in[0]);
    return one(unfilled(in[0]->shape, in[0]->dtype, in[0]->backend()));
  }
  void run(Arrays in, Arrays out) const override {
    if (goes_by_columns(*out[0], axis))
      return ColumnSoftmax::on_cpu().forward(log, as_columns(*in[0], axis), as_columns(*out[0], axis));
    out[0]->backend().softmax(log, as_rows(*in[0]), as_rows(*out[0]));
  }

  unsigned saves(unsigned) const override { return output_bit(0); }
  void grad(Backward& b) const override {
    const Tensor &g = b.grads[0], y = b.output(0);
    if (!b.taped()) {
      b.results[0] = apply(SoftmaxGrad(log, axis), {g, y});
    } else {
      b.results[0] = log ? g - each(Row::exp, y) * sum(g, {axis}) : y * (g - sum(g * y, {axis}));
    }
  }
};

}  // namespace

Tensor softmax(const Tensor& x, i64 axis, bool log) {
  const int last = x->ndim() - 1;
  Softmax op(log, std::max(last, 0));
  axis = checked_axis(op.name(), axis, std::max(x->ndim(), 1));
  if (last < 0) return reshape(apply(op, {unsqueeze(x, 0)}), {});
  if (axis == 1 && x->reordered && lies_channels_last(*x)) return channels_to_first(apply(op, {channels_to_last(x)}));
  if (axis == 1 && last > 1) {
    // It saves what the line above would, since x may have changed its order by the time that it is recomputed.
    Dims there = x->shape, back = x->shape;
    for (int i = 0; i <= last; ++i) back[there[i] = i == last ? 1 : i + (i > 0)] = i;
    return contiguous(transpose(apply(op, {transpose(x, there)}), back));
  }
  if (axis == last || goes_by_columns(*x, axis)) return apply(Softmax(log, axis), {x});
  return contiguous(swap_axes(apply(op, {swap_axes(x, axis, last)}), axis, last));
}

}  // namespace pd
