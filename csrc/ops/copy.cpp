// Ops that fill a new tensor: with nothing, with copies, or from a sequence.
#include "ops/chain.h"
#include "ops/draws.h"
#include "ops/layout.h"
#include "ops/shapes.h"
#include "ops/tape.h"

namespace pd {
namespace {

struct Target {
  Dims shape;
  DType dtype;
  Backend* backend;

  Tensors make() const { return one(unfilled(shape, dtype, *backend)); }
};

struct Empty : Primitive<Empty> {
  Target target;

  explicit Empty(const Target& target) : target(target) {}
  const char* name() const override { return "empty"; }
  bool only_moves() const override { return true; }
  Tensors infer(Inputs) override { return target.make(); }
};

struct Copy : Primitive<Copy> {
  Target target;

  explicit Copy(const Target& target) : target(target) {}
  const char* name() const override { return "copy"; }
  Form form() const override { return {kCopyKind}; }
  bool only_moves() const override { return true; }
  Tensors infer(Inputs in) override {
    if (!broadcasts_to(in[0]->shape, target.shape))
      fail(ValueError, "copy: shape ", in[0]->shape, " does not broadcast to ", target.shape);
    if (&in[0]->backend() != target.backend) return target.make();
    // A plain copy of a view is how callers ask for row-major order.
    const auto lay_out = in[0]->dtype == target.dtype ? unfilled_as : unfilled_along;
    return one(lay_out(in, target.shape, target.dtype, *target.backend));
  }
  void run(Arrays in, Arrays out) const override { copy_array(*in[0], *out[0]); }
  void grad(Backward& b) const override { b.results[0] = b.grads[0]; }
};

struct Generate : Primitive<Generate> {
  Target target;
  Sequence sequence;
  u64 seed, stream;
  double scale, shift;
  i64 first;
  Dims steps;

  const char* name() const override { return "generate"; }
  bool is_random() const override { return sequence != Sequence::Position; }
  Tensors infer(Inputs) override {
    if (sequence == Sequence::Position ? target.dtype != DType::Int64 : !is_float(target.dtype)) {
      fail(TypeError, "generate: it cannot draw ", target.dtype, " values");
    }
    if (steps.size() != target.shape.size())
      fail(ValueError, "generate: steps ", steps, " do not fit shape ", target.shape);
    return target.make();
  }
  void run(Arrays, Arrays out) const override {
    out[0]->backend().generate(sequence, seed, present_stream(stream), first, steps, scale, shift, *out[0]);
  }
};

struct Concat : Primitive<Concat> {
  i64 axis;
  std::vector<i64> sizes;

  explicit Concat(i64 axis) : axis(axis) {}
  const char* name() const override { return "concat"; }
  Form form() const override { return form_of(PiecesForm{u8(axis), true, false}); }
  bool only_moves() const override { return true; }

  Tensors infer(Inputs in) override {
    if (in.empty()) fail(ValueError, "concat: it needs at least one tensor");
    axis = checked_axis("concat", axis, in[0]->ndim());
    Dims shape = in[0]->shape;
    DType dtype = in[0]->dtype;
    i64 total = 0;
    for (const Tensor& x : in) {
      if (x->ndim() == shape.size()) shape[axis] = x->shape[axis];
      if (x->shape != shape)
        fail(ValueError, "concat: the shapes ", in[0]->shape, " and ", x->shape, " differ outside axis ", axis);
      total += sizes.emplace_back(shape[axis]);
      dtype = promote(dtype, x->dtype);
    }
    shape[axis] = total;
    return one(unfilled_as(in, shape, dtype, common_backend("concat", in)));
  }

  void run(Arrays in, Arrays out) const override {
    i64 start = 0;
    for (size_t i = 0; i < in.size(); start += sizes[i++]) copy_array(*in[i], narrow(*out[0], axis, start, sizes[i]));
  }

  void grad(Backward& b) const override {
    const Tensor& g = b.grads[0];
    std::ranges::move(g->reordered ? cut(g, sizes, axis) : split(g, sizes, axis), b.results.begin());
  }
};

}  // namespace

Tensor empty(const Dims& shape, DType dtype, Backend& backend) { return apply(Empty({shape, dtype, &backend}), {}); }

Tensor copy(const Tensor& x, const Dims& shape, DType dtype, Backend& backend) {
  return apply(Copy({shape, dtype, &backend}), {x});
}

Tensor concat(Inputs parts, i64 axis) {
  Concat op(axis);
  return std::move(apply_all(op, parts)[0]);
}

Tensor generate(Sequence sequence, const Dims& shape, DType dtype, Backend& backend, u64 seed, u64 stream, double scale,
                double shift, i64 first, const Dims& steps) {
  Generate op;
  op.target = {shape, dtype, &backend};
  op.sequence = sequence;
  op.seed = seed;
  op.stream = stream;
  op.scale = scale;
  op.shift = shift;
  op.first = first;
  op.steps = steps;
  return apply(op, {});
}

Tensor iota(i64 count, Backend& backend) {
  return generate(Sequence::Position, {count}, DType::Int64, backend, 0, 0, 1, 0, 0, {1});
}

}  // namespace pd
