#include "ops/order.h"

#include "ops/forms.h"
#include "ops/layout.h"

namespace pd {
namespace {

// Along a shorter axis, such as that of a picture's colours, loops are slower than a transposition.
constexpr i64 kWorthFollowing = 16;

struct RowMajor : Primitive<RowMajor> {
  const char* name() const override { return "restore_order"; }
  Form form() const override { return {kCopyKind}; }
  bool only_moves() const override { return true; }
  Tensors infer(Inputs in) override { return one(unfilled(in[0]->shape, in[0]->dtype, in[0]->backend())); }
  void run(Arrays in, Arrays out) const override { copy_array(*in[0], *out[0]); }
};

const Array* first_reordered(Inputs inputs, int ndim) {
  const auto found =
      std::ranges::find_if(inputs, [&](const Tensor& x) { return x && x->reordered && x->ndim() == ndim; });
  return found == inputs.end() ? nullptr : found->get();
}

// The first input of this shape whose neighbours in memory are not along the last axis, if none has them there.
const Array* first_transposed(Inputs inputs, const Dims& shape) {
  const Array* found = nullptr;
  for (const Tensor& x : inputs) {
    if (shape.size() < 2 || x->shape != shape) continue;
    bool last = true, follows = false, forwards = true;
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      if (shape[axis] == 1) continue;
      if (std::exchange(last, false) && x->strides[axis] == 1) return nullptr;
      follows |= x->strides[axis] == 1 && shape[axis] >= kWorthFollowing;
      forwards &= x->strides[axis] > 0;
    }
    if (follows && forwards && !found) found = x.get();
  }
  return found;
}

Tensor unfilled_like(const Array* leader, const Dims& shape, DType dtype, Backend& backend) {
  return leader ? unfilled_by(leader->strides, shape, dtype, backend) : unfilled(shape, dtype, backend);
}

}  // namespace

Tensor unfilled_by(const Dims& strides, const Dims& shape, DType dtype, Backend& backend) {
  Tensor out = unfilled(shape, dtype, backend);
  Array laid = *out;
  for (int axis = 0; axis < shape.size(); ++axis) {
    laid.strides[axis] = 1;
    for (int other = 0; other < shape.size(); ++other) {
      const bool inside = strides[other] == strides[axis] ? other > axis : strides[other] < strides[axis];
      if (inside) laid.strides[axis] *= std::max<i64>(shape[other], 1);
    }
  }
  if ((out->reordered = !laid.contiguous())) out->strides = laid.strides;
  return out;
}

Tensor unfilled_as(Inputs inputs, const Dims& shape, DType dtype, Backend& backend) {
  return unfilled_like(first_reordered(inputs, shape.size()), shape, dtype, backend);
}

Tensor unfilled_along(Inputs inputs, const Dims& shape, DType dtype, Backend& backend) {
  const Array* reordered = first_reordered(inputs, shape.size());
  return unfilled_like(reordered ? reordered : first_transposed(inputs, shape), shape, dtype, backend);
}

void restore_order(const Tensor& x) {
  if (!x || !x->reordered) return;
  // Values that exist move at once, since a recording that fails would never get as far as the copy.
  const bool at_once = x->storage->filled();
  if (Recorder* recorder = modes().recorder; recorder && at_once) recorder->run();
  // It keeps whatever values it has, even where new results are shape-only.
  const Scoped plain(modes(), Modes{.grad = false, .recorder = at_once ? nullptr : modes().recorder});
  const Tensor copy = apply(RowMajor(), {x});
  if (!std::exchange(x->reordered, false)) return;  // Another thread was quicker.
  copy->storage->version = x->storage->version;
  copy->storage->segment = x->storage->segment;
  static_cast<Array&>(*x) = *copy;
}

}  // namespace pd
