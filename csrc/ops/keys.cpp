// Indexing with tensors and masks among the subscripts. As in Paddle, integers are applied first.
#include "core/counting.h"
#include "ops/layout.h"
#include "ops/take.h"
#include "ops/tape.h"

namespace pd {
namespace {

bool is_mask(const Tensor& index) { return index->dtype == DType::Bool; }
int axes_used(const Tensor& index) { return is_mask(index) ? index->ndim() : 1; }

// The view that a key's subscripts give, and the first of its axes that each index applies to.
struct Narrowed {
  Tensor view;
  Dims firsts;
};

Narrowed narrowed(const char* call, const Tensor& x, const Key& key) {
  int used = 0;
  for (const Subscript& s : key.subscripts) used += s.kind == Subscript::Integer || s.kind == Subscript::Slice;
  bool whole = key.subscripts.empty();
  for (const auto& [before, index] : key.indices) {
    if (!is_mask(index) && !is_integer(index->dtype))
      fail(IndexError, call, ": a tensor of indices must be integer or bool, not ", index->dtype);
    used += axes_used(index);
    whole &= axes_used(index) > 0;
  }
  if (used > x->ndim()) fail(IndexError, call, ": ", used, " indices are too many for a tensor of shape ", x->shape);

  Narrowed result;
  std::vector<Subscript> subscripts;
  int axis = 0, next = 0;
  const auto copy_up_to = [&](int end) {
    for (; next < end; ++next) {
      const auto kind = subscripts.emplace_back(key.subscripts[next]).kind;
      axis += kind == Subscript::Ellipsis ? x->ndim() - used : kind != Subscript::Integer;
    }
  };
  for (const auto& [before, index] : key.indices) {
    copy_up_to(before);
    result.firsts.push_back(axis);
    // A 0-d mask makes a new axis, and keeps or drops its one element.
    const int count = axes_used(index);
    if (count == 0) subscripts.push_back({Subscript::NewAxis});
    if (!whole) subscripts.insert(subscripts.end(), count, {Subscript::Slice, 0, INT64_MAX});
    axis += std::max(count, 1);
  }
  copy_up_to(key.subscripts.size());
  result.view = whole ? x : index(x, std::move(subscripts));

  for (int k = 0; k < key.indices.size(); ++k) {
    const Tensor& mask = key.indices[k].second;
    if (is_mask(mask) && mask->shape != result.view->shape.slice(result.firsts[k], result.firsts[k] + mask->ndim()))
      fail(IndexError, call, ": a mask of shape ", mask->shape, " does not fit a tensor of shape ", x->shape, " there");
  }
  return result;
}

// The coordinates of the true elements of a mask, seen at `shape`.
Tensor coordinates(const char* call, const Tensor& mask, const Dims& shape) {
  require_unplaced(call, mask);
  if (mask->storage->shape_only) {
    fail(RuntimeError, call, ": how many elements a mask picks depends on its values, and a shape-only tensor has ",
         "none; use where() or masked_fill()");
  }
  return nonzero(mask->shape == shape ? mask : reshape(mask, shape));
}

// It may give the view another shape.
Selection select(const char* call, Narrowed& narrow, const Key& key) {
  Tensor& view = narrow.view;
  if (const Tensor& mask = key.indices[0].second; key.indices.size() == 1 && is_mask(mask)) {
    const int first = narrow.firsts[0];
    Dims merged = view->shape, covered = mask->ndim() > 0 ? mask->shape : Dims{1};
    for (int i = 1; i < mask->ndim(); ++i) merged[first] *= merged[first + 1], merged.erase(first + 1);
    // One coordinate for each element is less to write and read than several.
    if (mask->ndim() > 1 && try_reshape(*view, merged)) view = reshape(view, merged), covered = {merged[first]};
    Selection selection = select_rows(call, *view, first, coordinates(call, mask, covered));
    selection.distinct = true;
    return selection;
  }
  Dims axes;
  Tensors indices;
  for (int k = 0; k < key.indices.size(); ++k) {
    const Tensor& index = key.indices[k].second;
    const int before = indices.size();
    if (is_mask(index)) {
      for (Tensor& column : unbind(coordinates(call, index, index->ndim() > 0 ? index->shape : Dims{1}), 1))
        indices.push_back(std::move(column));
    } else {
      indices.push_back(index);
    }
    for (int i = before; i < indices.size(); ++i) axes.push_back(narrow.firsts[k] + i - before);
  }
  return select_at(call, *view, axes, indices);
}

// Writes through a lone mask without counting it, if the values do not depend on the count.
bool blend(const char* call, const Narrowed& narrow, const Key& key, Tensor values) {
  const Tensor &view = narrow.view, &mask = key.indices[0].second;
  if (key.indices.size() > 1 || !is_mask(mask) || only_stores(view->dtype)) return false;
  const int trailing = view->ndim() - narrow.firsts[0] - std::max(mask->ndim(), 1);
  while (values->ndim() > trailing && values->shape[0] == 1)
    values = reshape(values, values->shape.slice(1, values->ndim()));
  if (values->ndim() > trailing || !broadcasts_to(values->shape, view->shape)) return false;
  // Where counting is free, writing only the chosen rows is quicker than passing over all.
  const bool free = !view->backend().is_gpu() && !modes().recorder && !modes().segment && !mask->storage->shape_only;
  if (free && view->numel() > 8 * mask->numel()) return false;

  Dims lined_up = mask->shape;
  for (int i = 0; i < trailing; ++i) lined_up.push_back(1);
  if (values->dtype != view->dtype) values = cast(values, view->dtype);
  check_target(call, view, Inputs(&values, 1));
  const Tensor inputs[] = {
      transfer(trailing > 0 ? reshape(mask, lined_up) : mask, view->backend()),
      values->ndim() > 0 || values->backend().is_gpu() ? transfer(values, view->backend()) : values, view};
  map_into(Row::where, inputs, view);
  return true;
}

// Whether the key is one mask over all of `x`, and nothing needs to know the coordinates of what it picks.
bool only_filters(const Tensor& x, const Key& key) {
  const Tensor& mask = key.indices[0].second;
  const auto at_hand = [](const Tensor& t) { return !t->backend().is_gpu() && !t->storage->shape_only; };
  const Modes& mode = modes();
  return key.subscripts.empty() && key.indices.size() == 1 && is_mask(mask) && mask->shape == x->shape &&
         x->numel() > 0 && x->contiguous() && at_hand(x) && at_hand(mask) && !(mode.grad && needs_grad(x)) &&
         !mode.recorder && !mode.segment && !mode.shape_only && !x->storage->refiller;
}

}  // namespace

Tensor get_items(const char* call, const Tensor& x, const Key& key) {
  if (only_filters(x, key)) {
    const Tensor& mask = key.indices[0].second;
    settle(call, *x), settle(call, *mask);
    const Array values = *x, flags = dense(*mask);
    const Unlocked unlocked(values.numel() > 1 << 14);
    return Tensor(CountingKernels::on_cpu().masked(values, flags));
  }
  Narrowed narrow = narrowed(call, x, key);
  const Selection selection = select(call, narrow, key);
  return take(narrow.view, selection);
}

void set_items(const char* call, const Tensor& x, const Key& key, const Tensor& values, Combine combine) {
  Narrowed narrow = narrowed(call, x, key);
  if (combine == Combine::Assign && blend(call, narrow, key, values)) return;
  const Selection selection = select(call, narrow, key);
  put_into(narrow.view, selection, values, combine);
}

}  // namespace pd
