// How ops get onto the tape, and how views and in-place writes keep it right.
#pragma once

#include "ops/order.h"
#include "ops/segment.h"

namespace pd {

// Derives a view's history again, after a taped write to its base.
void rebase(const Tensor& view);

inline bool needs_grad(const Tensor& x) {
  if (!x) return false;
  if (x->base && x->rewrites != x->base->rewrites) rebase(x);
  return x->requires_grad;
}

const std::shared_ptr<Leaf>& leaf_of(const Tensor& x);
// Null if `x` needs no gradient.
Edge edge_of(const Tensor& x);
void set_requires_grad(const Tensor& x, bool required);
void set_history(const Tensor& x, Edge edge);

// The same values, with no history. If `x` is reordered, the two may part ways later, so this is only for reading.
inline Tensor untaped_alias(const Tensor& x) {
  Tensor alias(*x);
  alias->reordered = x->reordered;
  alias->weak = x->weak;
  alias->segment = x->segment;
  return alias;
}

inline Tensor detach(const Tensor& x) {
  if (x->reordered) restore_order(x);
  return untaped_alias(x);
}

// A copy of `x` in another dtype whose gradient goes straight to x's edge. The op that reads it can then produce that
// gradient in x's dtype, with no cast in between.
Tensor stand_in(const Tensor& x, DType dtype);

// The values of a tensor, kept for backward. It holds no history, which could lead back to its holder.
class Saved {
 public:
  explicit Saved(const Tensor& x);
  // `edge` becomes the result's history if the tape is on.
  Tensor get(const char* user, const Edge& edge) const;

 private:
  Tensor value_;
  u32 version_;
  std::function<Tensor()> unpack_;
};

class OpNode;

// What Op::grad() works with. A result may still be broadcast, or in another dtype: the engine sees to both.
class Backward {
 public:
  const std::shared_ptr<Node>& node;
  std::span<Tensor> grads;
  std::span<const bool> needs;
  std::span<Tensor> results;

  Tensor input(int i) const;
  Tensor output(int i) const;
  // The shape and dtype that results[i] will end in; only where needs[i].
  const Slot& target(int i) const { return slot_of(node->inputs[i]); }
  // Whether this pass is itself being taped, so that fused gradient kernels must give way to their composite twins.
  bool taped() const { return modes().grad; }
};

std::shared_ptr<Node> make_node(const Op& op, Inputs inputs, Inputs outputs);
void record_on_tape(const Op& op, Inputs inputs, Inputs outputs);
void link_views(const Tensor& x, Inputs views);

}  // namespace pd
