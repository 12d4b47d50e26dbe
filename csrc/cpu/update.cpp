// The kernels that take many tensors at once. Threads split them as if they were laid end to end.
#include <numeric>

#include "cpu/backend.h"
#include "cpu/block.h"
#include "cpu/pool.h"

namespace pd::cpu {
namespace {

constexpr i64 kRun = 8192;

class Concatenation {
 public:
  template <class SizeOf>
  Concatenation(size_t count, const SizeOf& size_of) : starts_(count + 1) {
    for (size_t i = 0; i < count; ++i) starts_[i + 1] = starts_[i] + size_of(i);
    shares = share_count(starts_.back());
  }

  // Calls f(tensor, first, n) for runs of at most kRun elements that make up a share.
  template <class F>
  void for_runs(int share, const F& f) const {
    const i64 first = share_start(starts_.back(), share, shares), last = share_start(starts_.back(), share + 1, shares);
    for (size_t i = 0; i + 1 < starts_.size(); ++i) {
      // Cuts fall on cache lines.
      const auto cut = [&](i64 at) { return std::clamp<i64>(round_up(at - starts_[i], 32), 0, size(i)); };
      for (i64 at = cut(first), end = cut(last); at < end; at += kRun) f(i, at, std::min(kRun, end - at));
    }
  }

  int shares;

 private:
  i64 size(size_t i) const { return starts_[i + 1] - starts_[i]; }

  std::vector<i64> starts_;
};

}  // namespace

void CpuBackend::update(math::Rule rule, const math::Hyper<double>& hyper, std::span<const UpdateSlot> slots,
                        const Array& grad_scale) {
  if (slots.empty()) return;
  const Concatenation all(slots.size(), [&](size_t i) { return slots[i].weight->numel(); });
  visit_float(slots[0].weight->dtype, [&]<class T>(T) {
    const math::Hyper<T> rounded = hyper.as<T>();
    const T scale = grad_scale ? *converted(grad_scale, dtype_of<T>()).template data<T>() : 1;
    for_shares(all.shares, [&](int share) {
      all.for_runs(share, [&](size_t i, i64 first, i64 n) {
        const UpdateSlot& slot = slots[i];
        Workspace workspace;
        const Staged<T> weight(*slot.weight, workspace, n), grad(*slot.grad, workspace, n);
        T* states[math::kMaxStates] = {};
        for (int k = 0; k < math::state_count(rule); ++k) states[k] = slot.states[k]->data<T>() + first;
        T* values = weight.load(first, n);
        float_loops<T>().update(rule, rounded, values, grad.load(first, n), scale, states, n);
        weight.store(first, n);
        if (slot.mirror) convert_run(values, dtype_of<T>(), slot.mirror->data<u16>() + first, slot.mirror->dtype, n);
      });
    });
  });
}

void CpuBackend::sum_squares(Arrays inputs, const Array& out) {
  const Concatenation all(inputs.size(), [&](size_t i) { return inputs[i]->numel(); });
  visit_float(out.dtype, [&]<class T>(T) {
    std::vector<double> sums(all.shares);
    for_shares(all.shares, [&](int share) {
      double sum = 0;
      all.for_runs(share, [&](size_t i, i64 first, i64 n) {
        Workspace workspace;
        const T* values = Staged<T>(*inputs[i], workspace, n).load(first, n);
        sum += float_loops<T>().dot(values, values, n);
      });
      sums[share] = sum;
    });
    *out.data<T>() = std::accumulate(sums.begin(), sums.end(), 0.0);
  });
}

}  // namespace pd::cpu
