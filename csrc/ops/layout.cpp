#include "ops/layout.h"

#include "ops/op.h"

namespace pd {
namespace {

Array copy_of(const Array& x, DType dtype, Backend& backend) {
  Array copy = Array::empty(x.shape, dtype, backend);
  copy_array(x, copy);
  return copy;
}

}  // namespace

void copy_array(const Array& x, const Array& out) {
  if (out.numel() == 0) return;
  Backend &from = x.backend(), &to = out.backend();
  if (&from == &to || (x.ndim() == 0 && !from.is_gpu())) {
    to.copy(clashes(x, out) ? copy_of(x, x.dtype, from) : x, out);
  } else if (from.is_gpu() && to.is_gpu()) {
    copy_array(copy_of(x, x.dtype, cpu_backend()), out);
  } else if (x.dtype != out.dtype || x.shape != out.shape || !out.contiguous()) {
    to.copy(copy_of(x, x.dtype, to), out);
  } else if (to.is_gpu()) {
    to.upload(dense(x).data(), out);
  } else {
    const Unlocked unlocked;
    from.download(dense(x), out.data());
  }
}

Array dense(const Array& x, DType dtype) {
  return !x || (x.dtype == dtype && x.contiguous()) ? x : copy_of(x, dtype, x.backend());
}

std::optional<Array> try_reshape(const Array& x, const Dims& shape) {
  Array view = x.reshaped(shape);
  if (x.contiguous()) return view;
  // From the back, each run of x's axes that lies evenly in memory must be covered exactly by a run of the new axes.
  int axis = shape.size() - 1;
  for (int last = x.ndim() - 1; last >= 0; --last) {
    if (x.shape[last] == 1) continue;
    const i64 step = x.strides[last];
    i64 length = x.shape[last], covered = 1;
    while (last > 0 && (x.shape[last - 1] == 1 || x.strides[last - 1] == step * length)) length *= x.shape[--last];
    for (; covered < length; covered *= shape[axis--]) view.strides[axis] = step * covered;
    if (covered != length) return std::nullopt;
  }
  return view;
}

Array broadcast(const Array& x, const Dims& shape) {
  return {x.storage, x.offset, x.dtype, shape, x.broadcast_strides(shape)};
}

Array narrow(Array x, int axis, i64 start, i64 size) {
  if (size > 0) x.offset += start * x.strides[axis] * item_size(x.dtype);
  x.shape[axis] = size;
  return x;
}

Array swapped(Array x, int a, int b) {
  std::swap(x.shape[a], x.shape[b]);
  std::swap(x.strides[a], x.strides[b]);
  return x;
}

bool clashes(const Array& x, const Array& out) {
  // Two storages can only overlap if another library lent the same memory twice.
  if (x.storage != out.storage && !(x.storage->shared && out.storage->shared)) return false;
  const char *from = x.data<char>(), *to = out.data<char>();
  if (from == to && x.dtype == out.dtype && x.shape == out.shape && x.strides == out.strides) return false;
  const auto [x_low, x_high] = x.extent();
  const auto [out_low, out_high] = out.extent();
  return from + x_low < to + out_high && to + out_low < from + x_high;
}

void fill(const Array& out, double value) {
  if (!out) return;
  const Array source = Array::empty({}, DType::Float64, cpu_backend());
  *source.data<double>() = value;
  copy_array(source, out);
}

}  // namespace pd
