// Writing in place. On the tape, a write through a view is an op on the whole base: the old base and the value go in,
// and the new base comes out. Every view of that base then takes its history from the new one, as a window onto it.
#include "ops/forms.h"
#include "ops/layout.h"
#include "ops/segment.h"
#include "ops/shapes.h"
#include "ops/tape.h"

namespace pd {
namespace {

struct Blank : Primitive<Blank> {
  Window where;
  Backend* backend;

  Blank(const Window& where, Backend& backend) : where(where), backend(&backend) {}
  const char* name() const override { return "zeros"; }
  bool only_moves() const override { return true; }
  Tensors infer(Inputs) override {
    // A base that was given fewer elements of the same memory can leave an old view outside it.
    const auto [first, last] = where.part.extent();
    auto [low, high] = where.whole.extent();
    if (first < last) low = std::min(low, where.part.offset + first), high = std::max(high, where.part.offset + last);
    Tensor blank(where.whole);
    blank->storage = std::make_shared<Storage>(*backend, high - low);
    blank->offset = -low;
    return one(std::move(blank));
  }
  void run(Arrays, Arrays out) const override { fill(*out[0], 0); }
};

// Inputs: the value, and the base as it was.
struct Assign : Primitive<Assign> {
  const char* call;
  std::optional<Window> where;  // Absent if the whole base is written.

  explicit Assign(const char* call) : call(call) {}
  const char* name() const override { return call; }
  Form form() const override { return {kCopyKind}; }
  bool only_moves() const override { return true; }
  void run(Arrays in, Arrays out) const override { copy_array(*in[0], *out[0]); }

  // Whether `g` is laid out as the base is, and the window lies within it.
  bool fits_window(const Tensor& g) const {
    const auto& [whole, part] = *where;
    const auto [first, last] = part.extent();
    return g->dtype == whole.dtype && g->strides == whole.strides && g->contiguous() && part.offset + first >= 0 &&
           part.offset + last <= whole.extent().second;
  }

  void grad(Backward& b) const override {
    const Tensor& g = b.grads[0];
    if (!where) {
      b.results[0] = g;
      if (b.needs[1]) b.results[1] = zeros(b.target(1));
      return;
    }
    if (!b.needs[1] && fits_window(g)) {
      b.results[0] = clone(window(g, *where));
      return;
    }
    const Tensor whole = where->blank(g->backend());
    assign(whole, g);
    const Tensor part = window(whole, *where);
    if (b.needs[0]) b.results[0] = clone(part);
    if (b.needs[1]) assign(part, scalar(false));
    b.results[1] = whole;
  }
};

}  // namespace

Window::Window(const Array& base, const Array& view)
    : whole{nullptr, 0, base.dtype, base.shape, base.strides},
      part{nullptr, view.offset - base.offset, view.dtype, view.shape, view.strides} {}

Tensor Window::blank(Backend& backend) const { return apply(Blank(*this, backend), {}); }

bool in_leaf(const Tensor& x) {
  const Tensor& base = x->base ? x->base : x;
  return base->requires_grad && !base->history;
}

bool check_target(const char* call, const Tensor& target, Inputs sources) {
  bring_in(sources);  // Crossing into a pipeline segment gives a tensor another history.
  const bool has_history = needs_grad(target);
  const Tensor& base = target->base ? target->base : target;
  const bool taped = modes().grad && is_inexact(target->dtype) && !base->is_gradient &&
                     (has_history || needs_grad(base) || std::ranges::any_of(sources, needs_grad));
  if (overlaps(*target) || (taped && overlaps(*base))) {
    fail(ValueError, call, ": several elements of the target share one place in memory; clone() it first");
  }
  if (taped && in_leaf(target)) {
    fail(ValueError, call,
         ": a leaf tensor with stop_gradient=False, or a view of one, cannot be changed in place; do it under "
         "no_grad()");
  }
  if (taped && target->opaque) {
    fail(RuntimeError, call,
         ": the target is a view of a PyLayer's input, and cannot be changed in place; clone() the PyLayer's result");
  }
  return taped;
}

void assign(const Tensor& target, const Tensor& value, const char* call) {
  // As in NumPy, the value may have extra leading axes of size one.
  if (value->ndim() > target->ndim() && value->shape[0] == 1) {
    return assign(target, reshape(value, value->shape.slice(1, value->ndim())), call);
  }
  if (!broadcasts_to(value->shape, target->shape)) {
    fail(ValueError, call, ": a value of shape ", value->shape, " does not broadcast to the target's shape ",
         target->shape);
  }
  Assign op(call);
  const bool taped = check_target(call, target, Inputs(&value, 1));
  const Tensor base = target->base ? target->base : target;
  std::shared_ptr<Node> node;
  if (taped) {
    if (target->base) op.where.emplace(*base, *target);
    // What is overwritten whole has a gradient of zero, which needs saying only if nothing else would keep the tape.
    const Tensor inputs[] = {value, target->base || !needs_grad(value) ? base : Tensor()};
    node = make_node(op, inputs, Inputs(&base, 1));
  }
  write(op, Inputs(&value, 1), Inputs(&target, 1));
  if (node) {
    set_history(base, {std::move(node)});
    ++base->rewrites;
  }
}

}  // namespace pd
