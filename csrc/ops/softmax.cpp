#include "ops/channels.h"
#include "ops/layout.h"
#include "ops/ops.h"
#include "ops/tape.h"

namespace pd {
namespace {

Array as_rows(const Array& x) { return dense(x, {x.numel() / x.shape.back(), x.shape.back()}); }

struct SoftmaxGrad : Primitive<SoftmaxGrad> {
  bool log;

  explicit SoftmaxGrad(bool log) : log(log) {}
  const char* name() const override { return "softmax_grad"; }
  Tensors infer(Inputs in) override { return one(unfilled(in[1]->shape, in[1]->dtype, in[1]->backend())); }
  void run(Arrays in, Arrays out) const override {
    out[0]->backend().softmax_grad(log, as_rows(*in[0]), as_rows(*in[1]), as_rows(*out[0]));
  }
};

// Along the last axis.
struct Softmax : Primitive<Softmax> {
  bool log;

  explicit Softmax(bool log) : log(log) {}
  const char* name() const override { return log ? "log_softmax" : "softmax"; }
  bool follows_autocast() const override { return true; }

  Tensors infer(Inputs in) override {
    require_float(name(), *in[0]);
    return one(unfilled(in[0]->shape, in[0]->dtype, in[0]->backend()));
  }
  void run(Arrays in, Arrays out) const override { out[0]->backend().softmax(log, as_rows(*in[0]), as_rows(*out[0])); }

  unsigned saves(unsigned) const override { return output_bit(0); }
  void grad(Backward& b) const override {
    const Tensor &g = b.grads[0], y = b.output(0);
    if (!b.taped()) {
      b.results[0] = apply(SoftmaxGrad(log), {g, y});
    } else {
      b.results[0] = log ? g - each(Row::exp, y) * sum(g, {-1}) : y * (g - sum(g * y, {-1}));
    }
  }
};

}  // namespace

Tensor softmax(const Tensor& x, i64 axis, bool log) {
  Softmax op(log);
  const int last = x->ndim() - 1;
  axis = checked_axis(op.name(), axis, std::max(x->ndim(), 1));
  if (last < 0) return reshape(apply(op, {unsqueeze(x, 0)}), {});
  if (axis == 1 && x->reordered && lies_channels_last(*x)) return channels_to_first(apply(op, {channels_to_last(x)}));
  if (axis == 1 && last > 2) {
    // It saves what the line above would, since x may have changed its order by the time that it is recomputed.
    Dims there = x->shape, back = x->shape;
    for (int i = 0; i <= last; ++i) back[there[i] = i == last ? 1 : i + (i > 0)] = i;
    return contiguous(transpose(apply(op, {transpose(x, there)}), back));
  }
  return axis == last ? apply(op, {x}) : contiguous(swap_axes(apply(op, {swap_axes(x, axis, last)}), axis, last));
}

}  // namespace pd
