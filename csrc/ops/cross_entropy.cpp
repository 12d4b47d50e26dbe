// Softmax and negative log-likelihood in one, so that no array of probabilities is kept.
#include "ops/layout.h"
#include "ops/ops.h"
#include "ops/tape.h"

namespace pd {
namespace {

// Inputs: grad, logits, labels, lse.
struct CrossEntropyGrad : Primitive<CrossEntropyGrad> {
  i64 ignore;

  explicit CrossEntropyGrad(i64 ignore) : ignore(ignore) {}
  const char* name() const override { return "cross_entropy_grad"; }
  Tensors infer(Inputs in) override { return one(unfilled(in[1]->shape, in[1]->dtype, in[1]->backend())); }

  void run(Arrays in, Arrays out) const override {
    const Dims rows{in[2]->numel()}, matrix{rows[0], in[1]->shape.back()};
    const std::optional<Array> flat = try_reshape(*in[0], rows);
    out[0]->backend().cross_entropy_grad(flat && flat->strides[0] == 0 ? *flat : dense(*in[0], rows),
                                         dense(*in[1], matrix), dense(*in[2], rows), ignore, dense(*in[3], rows),
                                         out[0]->reshaped(matrix));
  }
};

// Inputs: logits, labels. Outputs: each row's loss, and its lse. Both are float32 for 16-bit logits, which therefore
// need no widening under autocast.
struct CrossEntropy : Primitive<CrossEntropy> {
  i64 ignore;

  explicit CrossEntropy(i64 ignore) : ignore(ignore) {}
  const char* name() const override { return "cross_entropy"; }

  Tensors infer(Inputs in) override {
    const Array &logits = *in[0], &labels = *in[1];
    require_float(name(), logits);
    require_indices(name(), "the labels", labels);
    if (logits.ndim() == 0 || logits.shape.back() == 0 || logits.shape.slice(0, logits.ndim() - 1) != labels.shape) {
      fail(ValueError, "cross_entropy: labels of shape ", labels.shape, " do not fit logits of shape ", logits.shape);
    }
    Tensors out;
    for (int i = 0; i < 2; ++i)
      out.push_back(unfilled(labels.shape, compute_dtype(logits.dtype), common_backend(name(), in)));
    return out;
  }

  void run(Arrays in, Arrays out) const override {
    const Dims rows{in[1]->numel()};
    in[0]->backend().cross_entropy(dense(*in[0], {rows[0], in[0]->shape.back()}), dense(*in[1], rows), ignore,
                                   out[0]->reshaped(rows), out[1]->reshaped(rows));
  }

  unsigned saves(unsigned) const override { return input_bit(0) | input_bit(1) | output_bit(1); }

  void grad(Backward& b) const override {
    const Tensor &g = b.grads[0], logits = b.input(0), labels = b.input(1);
    if (!b.taped()) {
      b.results[0] = apply(CrossEntropyGrad(ignore), {g, logits, labels, b.output(1)});
      return;
    }
    const Tensor column = unsqueeze(labels, -1),
                 truth = each(Row::equal, column, iota(logits->shape.back(), g->backend()));
    const Tensor error = softmax(as_dtype(logits, g->dtype), -1, false) - truth;
    b.results[0] = each(Row::where, each(Row::equal, column, scalar(ignore)), 0.0, error * unsqueeze(g, -1));
  }
};

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, i64 ignore, LossReduction reduction) {
  const Autocast* autocast = modes().autocast;
  const Scoped exact(modes().autocast, nullptr);
  Tensor loss = apply(CrossEntropy(ignore), {logits, labels});
  if (reduction != LossReduction::None) loss = reduce(Reduction::Sum, loss, {}, false);
  if (reduction == LossReduction::Mean) {
    const Tensor counted = reduce(Reduction::Sum, each(Row::not_equal, labels, scalar(ignore)), {}, false);
    loss = loss / each(Row::maximum, counted, scalar(i64(1)));
  }
  return autocast && autocast->of("cross_entropy") != Precision::Low ? loss : as_dtype(loss, logits->dtype);
}

}  // namespace pd
