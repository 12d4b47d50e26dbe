#include "ops/channels.h"

#include <algorithm>

#include "ops/layout.h"
#include "ops/tape.h"

namespace pd {
namespace {

Dims second_to_last(Dims dims) {
  if (dims.size() > 2) std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
  return dims;
}

Dims last_to_second(Dims dims) {
  if (dims.size() > 2) std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  return dims;
}

struct MoveChannels : Primitive<MoveChannels> {
  Channels from, to;

  explicit MoveChannels(bool to_last) : from{to_last}, to{!to_last} {}
  const char* name() const override { return "move_channels"; }
  bool only_moves() const override { return true; }
  Tensors infer(Inputs in) override {
    return one(to.unfilled(from.last(in[0]->shape), in[0]->dtype, in[0]->backend()));
  }
  void run(Arrays in, Arrays out) const override { copy_array(from.last(*in[0]), to.last(*out[0])); }
  void grad(Backward& b) const override { b.results[0] = apply(MoveChannels(to.first), {b.grads[0]}); }
};

}  // namespace

Dims Channels::last(const Dims& shape) const { return first ? second_to_last(shape) : shape; }

Array Channels::last(const Array& x) const { return {x.storage, x.offset, x.dtype, last(x.shape), last(x.strides)}; }

Tensor Channels::unfilled(const Dims& shape, DType dtype, Backend& backend) const {
  if (!first) return pd::unfilled(shape, dtype, backend);
  return unfilled_by(last_to_second(contiguous_strides(shape)), last_to_second(shape), dtype, backend);
}

bool lies_channels_last(const Array& x) { return !x.contiguous() && Channels{true}.last(x).contiguous(); }

Tensor channels_to_last(const Tensor& x) { return apply(MoveChannels(true), {x}); }

Tensor channels_to_first(const Tensor& x) { return apply(MoveChannels(false), {x}); }

}  // namespace pd
