// Scaled dot-product attention on [batch, position, head, depth].
#include <cmath>

#include "ops/layout.h"
#include "ops/ops.h"
#include "ops/tape.h"

namespace pd {
namespace {

Dims score_shape(const Array& q, const Array& k) { return {q.shape[0], q.shape[2], q.shape[1], k.shape[1]}; }

// q, k, v and the mask, as the kernels want them.
struct Operands {
  Array q, k, v, mask;

  explicit Operands(Arrays in) : q(readable(*in[0])), k(readable(*in[1])), v(readable(*in[2])) {
    if (*in[3]) mask = broadcast(*in[3], score_shape(q, k));
  }
  static Array readable(Array x) {
    if (x.shape[3] == 1) x.strides[3] = 1;
    return x.strides[3] == 1 ? x : dense(x);
  }
  bool empty() const { return q.numel() == 0 || v.numel() == 0; }
};

// Inputs: q, k, v, mask, out, lse, grad.
struct AttentionGrad : Primitive<AttentionGrad> {
  double scale;
  bool causal;

  AttentionGrad(double scale, bool causal) : scale(scale), causal(causal) {}
  const char* name() const override { return "attention_grad"; }

  Tensors infer(Inputs in) override {
    const Array &q = *in[0], &k = *in[1], &v = *in[2];
    Tensors out;
    if (q.storage == k.storage && q.storage == v.storage && q.shape == k.shape && q.shape == v.shape) {
      // They were cut from one projection, whose gradient is these three side by side.
      const Array packed = Array::unfilled({q.shape[0], q.shape[1], 3, q.shape[2], q.shape[3]}, q.dtype, q.backend());
      for (int i = 0; i < 3; ++i) {
        Array part = narrow(packed, 2, i, 1);
        part.shape.erase(2);
        part.strides.erase(2);
        out.push_back(part);
      }
    } else {
      for (const Tensor& x : in.first(3)) out.push_back(unfilled(x->shape, x->dtype, x->backend()));
    }
    return out;
  }

  void run(Arrays in, Arrays out) const override {
    const Operands x(in);
    if (x.empty()) {
      for (const Array* result : out) fill(*result, 0);
      return;
    }
    x.q.backend().attention_grad({x.q, x.k, x.v, x.mask, dense(*in[4]), dense(*in[5]), scale, causal}, dense(*in[6]),
                                 *out[0], *out[1], *out[2]);
  }
};

// Inputs: q, k, v, and an optional mask to add. Outputs: the result, and lse.
struct Attention : Primitive<Attention> {
  std::optional<double> scale;
  bool causal;

  Attention(std::optional<double> scale, bool causal) : scale(scale), causal(causal) {}
  const char* name() const override { return "attention"; }
  bool follows_autocast() const override { return true; }

  Tensors infer(Inputs in) override {
    const Array &q = *in[0], &k = *in[1], &v = *in[2];
    require_float("attention", q);
    for (const Tensor& x : in) {
      if (x && x->dtype != q.dtype)
        fail(TypeError, "attention: the inputs are ", q.dtype, " and ", x->dtype, "; cast one with astype()");
    }
    const bool fit = q.ndim() == 4 && k.ndim() == 4 && v.ndim() == 4 && q.shape[0] == k.shape[0] &&
                     q.shape[3] == k.shape[3] && q.shape[3] > 0 && k.shape.slice(0, 3) == v.shape.slice(0, 3) &&
                     k.shape[2] > 0 && q.shape[2] % k.shape[2] == 0;
    if (!fit) {
      fail(ValueError, "attention: query ", q.shape, ", key ", k.shape, " and value ", v.shape,
           " do not fit; each is [batch, position, head, depth], and the key's heads must divide the query's");
    }
    if (in[3] && !broadcasts_to(in[3]->shape, score_shape(q, k))) {
      fail(ValueError, "attention: a mask of shape ", in[3]->shape, " does not broadcast to the scores' shape ",
           score_shape(q, k));
    }
    if (!scale) scale = 1 / std::sqrt(double(q.shape[3]));
    Backend& backend = common_backend("attention", in);
    Tensors out = one(unfilled({q.shape[0], q.shape[1], q.shape[2], v.shape[3]}, q.dtype, backend));
    out.push_back(unfilled(score_shape(q, k).slice(0, 3), compute_dtype(q.dtype), backend));
    return out;
  }

  void run(Arrays in, Arrays out) const override {
    const Operands x(in);
    if (x.empty()) return fill(*out[0], 0);
    x.q.backend().attention({x.q, x.k, x.v, x.mask, *out[0], *out[1], *scale, causal});
  }

  unsigned saves(unsigned) const override { return 0b1111 | output_bit(0) | output_bit(1); }

  void grad(Backward& b) const override {
    // The mask's gradient is as large as the scores anyway.
    if (b.taped() || b.needs[3]) return twin(b);
    std::ranges::move(apply_all(AttentionGrad(*scale, causal),
                                {b.input(0), b.input(1), b.input(2), b.input(3), b.output(0), b.output(1), b.grads[0]}),
                      b.results.begin());
  }

  void twin(Backward& b) const {
    const Tensor query = b.input(0), key = b.input(1), mask = b.input(3);
    const Dims flat = score_shape(*query, *key);
    const i64 batch = flat[0], groups = key->shape[2], members = flat[1] / groups;
    // [batch, key head, query head of its group, position, depth]
    const auto grouped = [&](const Tensor& x) {
      return reshape(swap_axes(as_dtype(x, compute_dtype(x->dtype)), 1, 2),
                     {batch, groups, x->shape[2] / groups, x->shape[1], x->shape[3]});
    };
    const auto ungrouped = [&](const Tensor& x) {
      return swap_axes(reshape(x, {batch, groups * x->shape[2], x->shape[3], x->shape[4]}), 1, 2);
    };
    const Tensor q = grouped(query), k = grouped(key), v = grouped(b.input(2)), g = grouped(b.grads[0]);

    Tensor scores = reshape(matmul(q, k, false, true), flat) * *scale;
    if (mask) scores = scores + mask;
    if (causal) {
      const Tensor seen = each(Row::less_equal, iota(flat[3], q->backend()), unsqueeze(iota(flat[2], q->backend()), 1));
      scores = each(Row::where, seen, scores, -INFINITY);
    }
    const Tensor live = each(Row::not_equal, sum(each(Row::not_equal, scores, -INFINITY), {3}), 0.0);
    const Tensor p = reshape(softmax(each(Row::where, live, scores, 0.0), 3, false) * live,
                             {batch, groups, members, flat[2], flat[3]});

    const Tensor p_grad = matmul(g, v, false, true), scores_grad = p * (p_grad - sum(p_grad * p, {4}));
    if (b.needs[0]) b.results[0] = ungrouped(matmul(scores_grad, k)) * *scale;
    if (b.needs[1]) b.results[1] = ungrouped(sum(matmul(scores_grad, q, true), {2})) * *scale;
    if (b.needs[2]) b.results[2] = ungrouped(sum(matmul(p, g, true), {2}));
    b.results[3] = reshape(scores_grad, flat);
  }
};

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, Tensor mask, std::optional<double> scale,
                 bool causal) {
  require_float("attention", *q);
  if (mask && mask->dtype == DType::Bool) mask = each(Row::where, mask, 0.0, -INFINITY);
  if (mask) require_float("attention's mask", *mask);
  return apply(Attention(scale, causal), {q, k, v, mask ? as_dtype(mask, q->dtype) : mask});
}

}  // namespace pd
