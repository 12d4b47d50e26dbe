// Softmax and negative log-likelihood in one, so that no array of probabilities is kept; and the second alone.
#include "ops/channels.h"
#include "ops/head.h"
#include "ops/layout.h"
#include "ops/losses.h"
#include "ops/take.h"
#include "ops/tape.h"

namespace pd {
namespace {

Array classes_last(Array x, int axis) {
  for (Dims* dims : {&x.shape, &x.strides}) std::rotate(dims->begin() + axis, dims->begin() + axis + 1, dims->end());
  return x;
}

// `x`, whose classes are last, as [outer, inner, classes] with the longest inner axis that its strides and `other`'s
// allow.
std::optional<Dims> column_shape(const Array& x, const Array& other) {
  const i64 classes = x.shape.back(), samples = x.numel() / classes;
  i64 outer = 1;
  for (int axis = 0; axis < x.ndim(); outer *= x.shape[axis++]) {
    const Dims shape{outer, samples / outer, classes};
    if (try_reshape(x, shape) && try_reshape(other, shape)) return shape;
  }
  return {};
}

// Kernels work along each sample's row of classes; or across samples, if those are neighbours or the rows are short.
// This gives the shape for the second.
std::optional<Dims> across_samples(const Array& logits, const Array& out) {
  if (logits.strides.back() == 1 && logits.shape.back() >= 32) return {};
  const std::optional<Dims> shape = column_shape(logits, out);
  return shape && (*shape)[1] >= 16 ? shape : std::nullopt;
}

// Inputs: grad, logits, labels, lse.
struct CrossEntropyGrad : Primitive<CrossEntropyGrad> {
  int axis;
  i64 ignore;

  CrossEntropyGrad(int axis, i64 ignore) : axis(axis), ignore(ignore) {}
  const char* name() const override { return "cross_entropy_grad"; }
  Form form() const override { return {kCrossEntropyGradKind}; }
  Tensors infer(Inputs in) override {
    const Inputs followed = in.subspan(1, lies_channels_last(*in[1]));
    return one(unfilled_as(followed, in[1]->shape, in[1]->dtype, in[1]->backend()));
  }

  void run(Arrays in, Arrays out) const override {
    const Array logits = classes_last(*in[1], axis), result = classes_last(*out[0], axis);
    const Dims rows{in[2]->numel()}, matrix{rows[0], logits.shape.back()};
    const std::optional<Array> flat = try_reshape(*in[0], rows);
    const Array grad = flat && flat->strides[0] == 0 ? *flat : dense(*in[0], rows), lse = dense(*in[3], rows);
    Backend& backend = result.backend();
    if (const std::optional<Dims> shape = across_samples(logits, result)) {
      return kernels<Losses>(backend).column_entropy_grad(
          grad, *try_reshape(logits, *shape), dense(*in[2], DType::Int64), ignore, lse, *try_reshape(result, *shape));
    }
    const Array packed = result.contiguous() ? result : Array::empty(result.shape, result.dtype, backend);
    backend.cross_entropy_grad(grad, dense(logits, matrix), dense(*in[2], rows), ignore, lse, packed.reshaped(matrix));
    if (!result.contiguous()) copy_array(packed, result);
  }
};

// Inputs: logits, labels. Outputs: each sample's loss, and its lse. Both are float32 for 16-bit logits, which therefore
// need no widening under autocast.
struct CrossEntropy : Primitive<CrossEntropy> {
  int axis;
  i64 ignore;

  CrossEntropy(int axis, i64 ignore) : axis(axis), ignore(ignore) {}
  const char* name() const override { return "cross_entropy"; }
  Form form() const override { return form_of(CrossEntropyForm{axis, ignore}, true); }

  Tensors infer(Inputs in) override {
    const Array &logits = *in[0], &labels = *in[1];
    require_float(name(), logits);
    require_indices(name(), "the labels", labels);
    if (logits.ndim() == 0 || logits.shape[axis] == 0 ||
        classes_last(logits, axis).shape.slice(0, logits.ndim() - 1) != labels.shape) {
      fail(ValueError, "cross_entropy: labels of shape ", labels.shape, " do not fit logits of shape ", logits.shape);
    }
    Tensors out;
    for (int i = 0; i < 2; ++i)
      out.push_back(unfilled(labels.shape, compute_dtype(logits.dtype), common_backend(name(), in)));
    return out;
  }

  void run(Arrays in, Arrays out) const override {
    const Array logits = classes_last(*in[0], axis);
    const Dims rows{in[1]->numel()};
    if (const std::optional<Dims> shape = across_samples(logits, logits)) {
      return kernels<Losses>(logits.backend())
          .column_entropy(*try_reshape(logits, *shape), dense(*in[1], DType::Int64), ignore, *out[0], *out[1]);
    }
    logits.backend().cross_entropy(dense(logits, {rows[0], logits.shape.back()}), dense(*in[1], rows), ignore,
                                   out[0]->reshaped(rows), out[1]->reshaped(rows));
  }

  unsigned saves(unsigned) const override { return input_bit(0) | input_bit(1) | output_bit(1); }

  void grad(Backward& b) const override {
    const Tensor &g = b.grads[0], logits = b.input(0), labels = b.input(1);
    if (!b.taped()) {
      b.results[0] = apply(CrossEntropyGrad(axis, ignore), {g, logits, labels, b.output(1)});
      return;
    }
    Tensor classes = iota(logits->shape[axis], g->backend());
    while (classes->ndim() < logits->ndim() - axis) classes = unsqueeze(classes, -1);
    const Tensor column = unsqueeze(labels, axis);
    const Tensor error = softmax(as_dtype(logits, g->dtype), axis, false) - each(Row::equal, column, classes);
    b.results[0] = each(Row::where, each(Row::equal, column, scalar(ignore)), 0.0, error * unsqueeze(g, axis));
  }
};

// Inputs: log-probabilities with their classes along axis 1, and labels. The output is as CrossEntropy's first.
struct LabelLosses : Primitive<LabelLosses> {
  i64 ignore;

  explicit LabelLosses(i64 ignore) : ignore(ignore) {}
  const char* name() const override { return "nll_loss"; }

  Tensors infer(Inputs in) override {
    const Array &logs = *in[0], &labels = *in[1];
    require_float(name(), logs);
    require_indices(name(), "the labels", labels);
    Dims samples = logs.shape;
    if (logs.ndim() > 1) samples.erase(1);
    if (logs.ndim() < 2 || logs.shape[1] == 0 || samples != labels.shape) {
      fail(ValueError, "nll_loss: a label of shape ", labels.shape, " does not fit an input of shape ", logs.shape,
           "; they must be [N, ...] and [N, classes, ...]");
    }
    return one(unfilled(samples, compute_dtype(logs.dtype), common_backend(name(), in)));
  }

  void run(Arrays in, Arrays out) const override {
    const Array logs = classes_last(*in[0], 1);
    const Dims shape{logs.shape[0], in[1]->numel() / logs.shape[0], logs.shape.back()};
    const std::optional<Array> columns = try_reshape(logs, shape);
    kernels<Losses>(logs.backend())
        .label_losses(columns ? *columns : dense(logs, shape), dense(*in[1], DType::Int64), ignore, *out[0]);
  }

  unsigned saves(unsigned) const override { return input_bit(1); }

  void grad(Backward& b) const override {
    const Slot& logs = b.target(0);
    const Tensor labels = unsqueeze(b.input(1), 1), counted = each(Row::not_equal, labels, scalar(ignore));
    Selection picks = select_along(name(), Array::unfilled(logs.shape, logs.dtype, *logs.backend), 1,
                                   each(Row::where, counted, labels, scalar(false)), false);
    picks.distinct = true;
    const Tensor slopes = each(Row::where, counted, -unsqueeze(b.grads[0], 1), 0.0);
    b.results[0] = spread(logs.shape, picks, as_dtype(slopes, logs.dtype));
  }
};

// The mean is over the labels that count.
Tensor over_samples(const Tensor& losses, const Tensor& labels, i64 ignore, LossReduction reduction) {
  if (reduction == LossReduction::None) return losses;
  const Tensor total = reduce(Reduction::Sum, losses, {}, false);
  if (reduction == LossReduction::Sum) return total;
  const Tensor counted = reduce(Reduction::Sum, each(Row::not_equal, labels, scalar(ignore)), {}, false);
  return total / each(Row::maximum, counted, scalar(i64(1)));
}

}  // namespace

Tensor class_losses(const Tensor& logits, const Tensor& labels, i64 axis, i64 ignore) {
  return apply(CrossEntropy(checked_axis("cross_entropy", axis, std::max(logits->ndim(), 1)), ignore),
               {logits, labels});
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, i64 ignore, LossReduction reduction) {
  const Autocast* autocast = modes().autocast;
  const Scoped exact(modes().autocast, nullptr);
  const Tensor loss = over_samples(class_losses(logits, labels, -1, ignore), labels, ignore, reduction);
  return autocast && autocast->of("cross_entropy") != Precision::Low ? loss : as_dtype(loss, logits->dtype);
}

Tensor nll_loss(const Tensor& logs, const Tensor& labels, i64 ignore, LossReduction reduction) {
  const bool stays_wide = modes().autocast;
  const Scoped exact(modes().autocast, nullptr);
  const Tensor loss = over_samples(apply(LabelLosses(ignore), {logs, labels}), labels, ignore, reduction);
  return stays_wide ? loss : as_dtype(loss, logs->dtype);
}

}  // namespace pd
