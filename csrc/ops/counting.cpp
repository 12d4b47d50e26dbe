#include "ops/counting.h"

#include "ops/layout.h"
#include "ops/tape.h"

namespace pd {
namespace {

struct PickRanked : Primitive<PickRanked> {
  const char* call;
  int axis;
  Ranking ranking;
  i64 count;

  PickRanked(const char* call, int axis, Ranking ranking, i64 count)
      : call(call), axis(axis), ranking(ranking), count(count) {}
  const char* name() const override { return call; }

  Tensors infer(Inputs in) override {
    Dims shape = in[0]->shape;
    count ? void(shape[axis] = count) : shape.erase(axis);
    Tensors out = one(unfilled(shape, in[0]->dtype, cpu_backend()));
    out.push_back(unfilled(shape, DType::Int64, cpu_backend()));
    return out;
  }

  // A count of two is only for the last axis, so the results are always in the order of the lines.
  void run(Arrays in, Arrays out) const override {
    Array lines = *in[0];
    for (int at = axis; at + 1 < lines.ndim(); ++at) lines = swapped(lines, at, at + 1);
    const i64 n = lines.shape.back(), rows = lines.numel() / n;
    const Dims shape{rows, std::max<i64>(count, 1)};
    CountingKernels::on_cpu().pick_ranked(dense(lines, {rows, n}), ranking, out[0]->reshaped(shape),
                                          out[1]->reshaped(shape));
  }

  unsigned saves(unsigned) const override { return output_bit(1); }
  void grad(Backward& b) const override {
    const auto lined_up = [&](const Tensor& x) { return count ? x : unsqueeze(x, axis); };
    b.results[0] = spread_along(lined_up(b.grads[0]), lined_up(b.output(1)), axis, b.target(0).shape);
  }
};

struct Tally : Primitive<Tally> {
  i64 count;
  std::optional<Binning> binning;

  Tally(i64 count, std::optional<Binning> binning) : count(count), binning(binning) {}
  const char* name() const override { return "tally"; }
  Tensors infer(Inputs) override { return one(unfilled({count}, DType::Int64, cpu_backend())); }
  void run(Arrays in, Arrays out) const override {
    if (binning) return CountingKernels::on_cpu().histogram(dense(*in[0]), *binning, *out[0]);
    CountingKernels::on_cpu().tally(dense(*in[0], DType::Int64), *out[0]);
  }
};

}  // namespace

Tensors pick_ranked(const char* call, const Tensor& x, int axis, Ranking ranking, i64 count) {
  return apply_all(PickRanked(call, axis, ranking, count), {x});
}

Tensor tally(const Tensor& x, i64 count, std::optional<Binning> binning) { return apply(Tally(count, binning), {x}); }

}  // namespace pd
