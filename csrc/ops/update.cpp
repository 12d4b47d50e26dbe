// What an optimizer does to many tensors at once.
#include <map>

#include "ops/layout.h"
#include "ops/mirrors.h"
#include "ops/ops.h"
#include "ops/renewable.h"
#include "ops/tape.h"

namespace pd {
namespace {

// Each parameter has this many targets: its weight, its states and its mirror.
constexpr int kTargets = math::kMaxStates + 2;

// Inputs: the gradients, then their scale.
struct Update : Primitive<Update> {
  math::Rule rule;
  std::shared_ptr<const math::Hyper<double>> hyper;
  std::vector<int> scale_at;  // For each gradient; empty if they share one scale.

  Update(math::Rule rule, std::shared_ptr<const math::Hyper<double>> hyper, std::vector<int> scale_at)
      : rule(rule), hyper(std::move(hyper)), scale_at(std::move(scale_at)) {}
  const char* name() const override { return "update"; }

  void run(Arrays in, Arrays out) const override {
    std::vector<UpdateSlot> slots;
    slots.reserve(in.size());
    std::vector<std::pair<std::unique_ptr<Array>, const Array*>> stand_ins;  // A dense copy, and what it goes back to.
    const auto use = [&](const Array* x, bool written) -> const Array* {
      if (!*x) return nullptr;
      return x->contiguous()
                 ? x
                 : stand_ins.emplace_back(std::make_unique<Array>(dense(*x)), written ? x : nullptr).first.get();
    };
    for (size_t i = 0; i + 1 < in.size(); ++i) {
      const Array* const* targets = &out[i * kTargets];
      UpdateSlot& slot = slots.emplace_back(UpdateSlot{use(targets[0], true), use(in[i], false)});
      for (int k = 0; k < math::kMaxStates; ++k) slot.states[k] = use(targets[1 + k], true);
      slot.mirror = use(targets[kTargets - 1], true);
      slot.scale_at = scale_at.empty() ? 0 : scale_at[i];
    }
    step(slots, dense(*in.back()));
    ++update_counts().made;
    for (const auto& [copy, original] : stand_ins) {
      if (original) copy_array(*copy, *original);
    }
  }

  void step(std::span<const UpdateSlot> slots, const Array& scale) const {
    Backend& backend = slots[0].weight->backend();
    const bool writes_weights = rule != math::Rule::LambDirection;
    const std::vector<Array> mirrors = writes_weights ? mirrors_to_write(slots) : std::vector<Array>();
    if (mirrors.empty()) return backend.update(rule, *hyper, slots, scale);
    std::map<DType, std::vector<UpdateSlot>> alike;
    for (size_t i = 0; i < slots.size(); ++i) {
      UpdateSlot& slot = alike[mirrors[i].dtype].emplace_back(slots[i]);
      if (mirrors[i]) slot.mirror = &mirrors[i];
    }
    for (const auto& [dtype, batch] : alike) backend.update(rule, *hyper, batch, scale);
    for (size_t i = 0; i < slots.size(); ++i) {
      if (mirrors[i]) mirror_written(*slots[i].weight);
    }
  }
};

struct SumSquares : Primitive<SumSquares> {
  const char* name() const override { return "sum_squares"; }
  Tensors infer(Inputs in) override { return one(unfilled({}, compute_dtype(in[0]->dtype), in[0]->backend())); }

  void run(Arrays in, Arrays out) const override {
    std::vector<Array> copies;
    std::vector<const Array*> arrays;
    copies.reserve(in.size());
    for (const Array* x : in) {
      if (x->numel() > 0) arrays.push_back(x->contiguous() ? x : &copies.emplace_back(dense(*x)));
    }
    arrays.empty() ? fill(*out[0], 0) : out[0]->backend().sum_squares(arrays, *out[0]);
  }
};

struct SumSquaresEach : Primitive<SumSquaresEach> {
  const char* name() const override { return "sum_squares_each"; }

  Tensors infer(Inputs in) override {
    for (const Tensor& x : in) require_float(name(), *x);
    return one(unfilled({std::ssize(in)}, DType::Float64, common_backend(name(), in)));
  }

  void run(Arrays in, Arrays out) const override {
    std::vector<Array> copies;
    std::vector<const Array*> arrays;
    copies.reserve(in.size());
    for (const Array* x : in) arrays.push_back(x->contiguous() ? x : &copies.emplace_back(dense(*x)));
    out[0]->backend().sum_squares_each(arrays, *out[0]);
  }
};

}  // namespace

UpdateCounts& update_counts() {
  thread_local UpdateCounts counts;
  return counts;
}

void update(math::Rule rule, const math::Hyper<double>& hyper, Inputs weights, Inputs grads,
            std::span<const std::vector<Tensor>> states, Inputs mirrors, const Tensor& grad_scale) {
  renewable_update(rule, std::make_shared<math::Hyper<double>>(hyper), weights, grads, states, mirrors, grad_scale);
}

void renewable_update(math::Rule rule, std::shared_ptr<const math::Hyper<double>> hyper, Inputs weights, Inputs grads,
                      std::span<const std::vector<Tensor>> states, Inputs mirrors, const Tensor& grad_scale) {
  const size_t count = weights.size();
  if (std::ssize(states) != math::state_count(rule) || grads.size() != count ||
      (!mirrors.empty() && mirrors.size() != count) ||
      std::ranges::any_of(states, [&](const auto& list) { return list.size() != count; })) {
    fail(ValueError, "update: it needs a gradient and ", math::state_count(rule), " states for each of ", count,
         " weights");
  }
  const bool own_scales = grad_scale && grad_scale->numel() != 1;
  if (own_scales && grad_scale->shape != Dims{i64(count)})
    fail(ValueError, "update: the gradient scale has shape ", grad_scale->shape);

  // A kernel takes parameters that are alike in device and dtypes.
  struct Batch {
    std::vector<Tensor> inputs, targets;
    std::vector<int> scale_at;
  };
  std::map<std::tuple<int, DType, DType, DType>, Batch> batches;
  for (size_t i = 0; i < count; ++i) {
    const Tensor &weight = weights[i], &grad = grads[i];
    const Tensor mirror = mirrors.empty() ? Tensor() : mirrors[i];
    const auto check = [&](const char* what, const Tensor& x, bool right_dtype) {
      if (right_dtype && x->shape == weight->shape && &x->backend() == &weight->backend()) return;
      fail(ValueError, "update: ", what, " of ", x->dtype, " ", x->shape, " on ", place_of(x->backend()),
           " does not fit a weight of ", weight->dtype, " ", weight->shape, " on ", place_of(weight->backend()));
    };
    require_float("update", *weight);
    check("a gradient", grad, is_float(grad->dtype));
    if (mirror) check("a 16-bit copy", mirror, is_half(mirror->dtype) && weight->dtype == DType::Float32);
    for (const auto& list : states) check("a state", list[i], list[i]->dtype == compute_dtype(weight->dtype));
    if (weight->numel() == 0) continue;
    Batch& batch = batches[{weight->backend().gpu, weight->dtype, grad->dtype, mirror ? mirror->dtype : weight->dtype}];
    batch.inputs.push_back(grad);
    if (own_scales) batch.scale_at.push_back(i);
    batch.targets.push_back(weight);
    for (int k = 0; k < math::kMaxStates; ++k)
      batch.targets.push_back(k < std::ssize(states) ? states[k][i] : Tensor());
    batch.targets.push_back(mirror);
  }

  const Scoped untaped(modes().grad, false);
  for (auto& [key, batch] : batches) {
    Tensor scale = grad_scale;
    if (scale)
      scale = transfer(as_dtype(scale, scale->dtype == DType::Float64 ? DType::Float64 : DType::Float32),
                       batch.targets[0]->backend());
    batch.inputs.push_back(scale);
    ++update_counts().asked;
    write(Update(rule, hyper, std::move(batch.scale_at)), batch.inputs, batch.targets);
  }
}

Tensor sum_squares(Inputs tensors) {
  if (tensors.empty()) fail(ValueError, "sum_squares: it needs at least one tensor");
  std::map<std::pair<int, DType>, std::vector<Tensor>> batches;
  for (const Tensor& x : tensors) {
    require_float("sum_squares", *x);
    batches[{x->backend().gpu, x->dtype}].push_back(x);
  }
  const Scoped untaped(modes().grad, false);
  const Scoped exact(modes().autocast, nullptr);
  Tensor total;
  for (const auto& [key, batch] : batches) {
    SumSquares op;
    const Tensor part = transfer(apply_all(op, batch)[0], tensors[0]->backend());
    total = total ? total + part : part;
  }
  return total;
}

Tensor sum_squares_each(Inputs tensors) {
  if (tensors.empty()) fail(ValueError, "sum_squares_each: it needs at least one tensor");
  const Scoped untaped(modes().grad, false);
  SumSquaresEach op;
  return apply_all(op, tensors)[0];
}

}  // namespace pd
