// Kernels over many tensors at once.
#include "cuda/backend.h"
#include "cuda/layout.h"

namespace pd::cuda {
namespace {

// Fills `table` with tensors 0 to count - 1 in turn, and calls launch(blocks) each time that it is full and at the end.
// describe(i, arrays) sets the addresses for a tensor and returns its size.
template <class Table, class Describe, class Launch>
void in_batches(Table& table, size_t count, Describe describe, Launch launch) {
  i64 blocks = 0;
  for (size_t i = 0; i < count; ++i) {
    auto& slot = table.slots[table.size++] = {};
    slot.count = describe(i, slot.arrays);
    slot.first_block = blocks;
    slot.aligned = std::ranges::all_of(slot.arrays, [](void* data) { return alignment(16, data) == 16; });
    blocks += ceil_div(slot.count, kSlotChunk);
    if (table.size < table.capacity && i + 1 < count) continue;
    launch(blocks);
    blocks = table.size = 0;
  }
}

}  // namespace

void CudaBackend::update(math::Rule rule, const math::Hyper<double>& hyper, std::span<const UpdateSlot> slots,
                         const Array& grad_scale) {
  Kernel kernel("update.cuh", "Update", int(rule), slots[0].weight->dtype, slots[0].grad->dtype);
  if (slots[0].mirror)
    kernel.add(slots[0].mirror->dtype);
  else
    kernel.add("void");
  UpdateParams p{{}, hyper, address(grad_scale), grad_scale.dtype == DType::Float64};
  const auto describe = [&](size_t i, void** arrays) {
    arrays[kWeight] = slots[i].weight->data();
    arrays[kGrad] = slots[i].grad->data();
    if (slots[i].mirror) arrays[kMirror] = slots[i].mirror->data();
    for (int s = 0; s < math::state_count(rule); ++s) arrays[kFirstState + s] = slots[i].states[s]->data();
    return slots[i].weight->numel();
  };
  in_batches(p.table, slots.size(), describe, [&](i64 blocks) { device_.launch(kernel, {blocks}, p); });
}

void CudaBackend::sum_squares(Arrays inputs, const Array& out) {
  i64 total_blocks = 0;
  for (const Array* input : inputs) total_blocks += ceil_div(input->numel(), kSlotChunk);
  const Array partials = Array::empty({1, total_blocks, 1}, out.dtype, *this);
  SumSquaresParams p{{}, partials.data()};
  const auto describe = [&](size_t i, void** arrays) {
    arrays[0] = inputs[i]->data();
    return inputs[i]->numel();
  };
  in_batches(p.table, inputs.size(), describe, [&](i64 blocks) {
    device_.launch({"update.cuh", "SumSquares", inputs[0]->dtype}, {blocks}, p);
    p.partials = static_cast<char*>(p.partials) + blocks * item_size(out.dtype);
  });
  reduce(Reduction::Sum, partials, 1, out);
}

}  // namespace pd::cuda
