#include "ops/boxes.h"

#include "ops/channels.h"
#include "ops/layout.h"
#include "ops/tape.h"

namespace pd {
namespace {

using math::Binning;
using math::BoxPooling;

const char* name_of(Binning kind) {
  return kind == Binning::Samples ? "roi_align" : (kind == Binning::Max ? "roi_pool" : "psroi_pool");
}

// The planes of an image lie one below the other.
Dims images_of(const BoxPooling& p) { return {p.batch, p.top_row(1, 0), p.sizes[1], p.channels}; }

struct FindOwners : Primitive<FindOwners> {
  const char* call;
  i64 boxes;

  FindOwners(const char* call, i64 boxes) : call(call), boxes(boxes) {}
  const char* name() const override { return call; }
  Form form() const override { return {.checks_values = true}; }
  Tensors infer(Inputs in) override { return one(unfilled({boxes}, DType::Int64, in[0]->backend())); }
  void run(Arrays in, Arrays out) const override {
    kernels<BoxKernels>(out[0]->backend()).find_owners(call, dense(*in[0], DType::Int64), *out[0]);
  }
};

// The inputs of these two are the values, the boxes and their owners. Each is the other's gradient.
struct SpreadBoxes : Primitive<SpreadBoxes> {
  BoxPooling p;

  explicit SpreadBoxes(const BoxPooling& p) : p(p) {}
  const char* name() const override { return name_of(p.kind); }
  Tensors infer(Inputs in) override {
    return one(kChannelsFirst.unfilled(images_of(p), in[1]->dtype, in[0]->backend()));
  }
  void run(Arrays in, Arrays out) const override {
    if (p.boxes == 0) return fill(*out[0], 0);
    kernels<BoxKernels>(out[0]->backend())
        .spread(p, dense(kChannelsFirst.last(*in[0])), dense(*in[1]), *in[2], kChannelsFirst.last(*out[0]));
  }
  unsigned saves(unsigned) const override { return input_bit(1) | input_bit(2); }
  void grad(Backward& b) const override;
};

struct PoolBoxes : Primitive<PoolBoxes> {
  BoxPooling p;

  explicit PoolBoxes(const BoxPooling& p) : p(p) {}
  const char* name() const override { return name_of(p.kind); }
  Tensors infer(Inputs in) override {
    Backend& backend = common_backend(name(), in);
    Tensors out = one(kChannelsFirst.unfilled({p.boxes, p.bins[0], p.bins[1], p.channels}, in[0]->dtype, backend));
    if (p.kind == Binning::Max) out.push_back(unfilled({out[0]->numel()}, DType::Int64, backend));
    return out;
  }
  void run(Arrays in, Arrays out) const override {
    kernels<BoxKernels>(out[0]->backend())
        .pool(p, dense(kChannelsFirst.last(*in[0])), dense(*in[1]), *in[2], kChannelsFirst.last(*out[0]),
              out.size() > 1 ? *out[1] : Array{});
  }

  unsigned saves(unsigned) const override {
    return p.kind == Binning::Max ? output_bit(1) : input_bit(1) | input_bit(2);
  }
  void grad(Backward& b) const override {
    if (p.kind != Binning::Max) {
      b.results[0] = apply(SpreadBoxes(p), {b.grads[0], b.input(1), b.input(2)});
      return;
    }
    // Empty bins send theirs to one element past the end.
    const i64 size = images_of(p).product();
    const Tensor g = as_dtype(channels_to_last(b.grads[0]), compute_dtype(b.grads[0]->dtype));
    const Tensor sums = spread_along(reshape(g, {g->numel()}), b.output(1), 0, {size + 1});
    b.results[0] = channels_to_first(reshape(index(sums, {{Subscript::Slice, 0, size}}), images_of(p)));
  }
};

void SpreadBoxes::grad(Backward& b) const { b.results[0] = apply(PoolBoxes(p), {b.grads[0], b.input(1), b.input(2)}); }

template <class Rule>
struct CompareBoxes : Primitive<CompareBoxes<Rule>> {
  static constexpr bool kGreedy = is_same<Rule, math::Suppression>;
  Rule rule;

  explicit CompareBoxes(const Rule& rule) : rule(rule) {}
  const char* name() const override { return kGreedy ? "nms" : "matrix_nms"; }
  Tensors infer(Inputs in) override {
    require_float(name(), *in[0]);
    require_indices(name(), "groups", *in[1]);
    if (in[1]->ndim() != 1 || in[0]->shape != Dims{in[1]->numel(), 4})
      fail(ValueError, name(), ": it takes boxes [n, 4] and groups [n], and got ", in[0]->shape, " and ", in[1]->shape);
    return one(unfilled(in[1]->shape, kGreedy ? DType::Bool : compute_dtype(in[0]->dtype), common_backend(name(), in)));
  }
  void run(Arrays in, Arrays out) const override {
    BoxKernels& family = kernels<BoxKernels>(out[0]->backend());
    const Array boxes = dense(*in[0], compute_dtype(in[0]->dtype)), groups = dense(*in[1], DType::Int64);
    if constexpr (kGreedy)
      family.suppress(rule, boxes, groups, *out[0]);
    else
      family.decay(rule, boxes, groups, *out[0]);
  }
};

}  // namespace

Tensor pool_boxes(Binning kind, const Tensor& x, const Tensor& boxes, const Tensor& counts, const Dims& bins,
                  double scale, int samples, bool aligned) {
  const char* call = name_of(kind);
  require_float(call, *x);
  require_float(call, *boxes);
  require_indices(call, "boxes_num", *counts);
  if (x->ndim() != 4 || boxes->ndim() != 2 || boxes->shape[1] != 4 || counts->shape != Dims{x->shape[0]}) {
    fail(ValueError, call, ": it takes x [N, C, H, W], boxes [n, 4] and boxes_num [N], and got ", x->shape, ", ",
         boxes->shape, " and ", counts->shape);
  }
  const i64 height = x->shape[2], width = x->shape[3];
  if (height * width >= 1 << 30 || (boxes->shape[0] && x->shape[0] * height * width == 0))
    fail(ValueError, call, ": boxes need an image of 1 to 2^30 positions, and x has shape ", x->shape);
  if (bins.size() != 2 || std::min(bins[0], bins[1]) < 1 || std::max(bins[0], bins[1]) > 1 << 15)
    fail(ValueError, call, ": output_size must be a height and a width from 1 to 2^15, and is ", bins);
  BoxPooling p{kind, {i32(bins[0]), i32(bins[1])}, samples, aligned, scale, x->shape[0], boxes->shape[0]};
  p.channels = x->shape[1] / p.planes(), p.sizes[0] = height, p.sizes[1] = width;
  if (x->shape[1] % p.planes())
    fail(ValueError, call, ": the ", x->shape[1], " channels of x must be a multiple of the ", p.planes(), " bins");

  const Tensor owners = transfer(apply(FindOwners(call, p.boxes), {counts}), x->backend());
  const Tensor images = p.planes() > 1 ? reshape(x, {p.batch, p.channels, p.top_row(1, 0), width}) : x;
  return apply(PoolBoxes(p), {images, as_dtype(detach(boxes), compute_dtype(x->dtype)), owners});
}

Tensor suppress_boxes(const math::Suppression& rule, const Tensor& boxes, const Tensor& groups) {
  return apply(CompareBoxes(rule), {detach(boxes), groups});
}

Tensor decay_scores(const math::Decay& rule, const Tensor& boxes, const Tensor& groups) {
  return apply(CompareBoxes(rule), {detach(boxes), groups});
}

}  // namespace pd
