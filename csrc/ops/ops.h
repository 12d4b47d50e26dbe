// The primitives, as functions. Each is defined, with its shape rule and gradient, in the file that its heading names.
#pragma once

#include "ops/order.h"

namespace pd {

// elementwise.cpp

// A Python number.
template <class T>
Tensor scalar(T value) {
  Tensor x(Array::empty({}, dtype_of<T>(), cpu_backend()));
  *x->data<T>() = value;
  x->weak = true;
  return x;
}

// The result may be asked for in another dtype than its own, to which it is rounded once.
Tensor map(Row row, Inputs inputs, std::optional<DType> dtype = {});
// Writes the result over `target`, which may be one of the inputs.
void map_into(Row row, Inputs inputs, const Tensor& target);

struct Operand : Tensor {
  Operand(const Tensor& x) : Tensor(x) {}
  Operand(double value) : Tensor(scalar(value)) {}
};

template <class... Operands>
Tensor each(Row row, const Operands&... operands) {
  const Tensor inputs[] = {Operand(operands)...};
  return map(row, inputs);
}

inline Tensor operator-(const Tensor& x) { return each(Row::neg, x); }
inline Tensor operator+(const Operand& x, const Operand& y) { return each(Row::add, x, y); }
inline Tensor operator-(const Operand& x, const Operand& y) { return each(Row::subtract, x, y); }
inline Tensor operator*(const Operand& x, const Operand& y) { return each(Row::multiply, x, y); }
inline Tensor operator/(const Operand& x, const Operand& y) { return each(Row::divide, x, y); }
inline Tensor conj(const Tensor& x) { return x && is_complex(x->dtype) ? each(Row::conj, x) : x; }

// copy.cpp

Tensor empty(const Dims& shape, DType dtype, Backend& backend);
// A new tensor that holds `x`, broadcast, cast and moved. It is row-major, or reordered (ops/order.h).
Tensor copy(const Tensor& x, const Dims& shape, DType dtype, Backend& backend);
inline Tensor zeros(const Dims& shape, DType dtype, Backend& backend) {
  return copy(scalar(false), shape, dtype, backend);
}
inline Tensor zeros(const Slot& like) { return zeros(like.shape, like.dtype, *like.backend); }
inline Tensor cast(const Tensor& x, DType dtype) { return copy(x, x->shape, dtype, x->backend()); }
inline Tensor clone(const Tensor& x) { return cast(x, x->dtype); }
// These three return `x` itself if there is nothing to do.
inline Tensor as_dtype(const Tensor& x, DType dtype) { return x->dtype == dtype ? x : cast(x, dtype); }
inline Tensor contiguous(const Tensor& x) {
  restore_order(x);
  return x->contiguous() ? x : clone(x);
}
inline Tensor transfer(const Tensor& x, Backend& to) {
  return &x->backend() == &to ? x : copy(x, x->shape, x->dtype, to);
}
Tensor concat(Inputs parts, i64 axis);
Tensor generate(Sequence sequence, const Dims& shape, DType dtype, Backend& backend, u64 seed, u64 stream, double scale,
                double shift, i64 first, const Dims& steps);
// 0 to count - 1, as int64.
Tensor iota(i64 count, Backend& backend);

// assign.cpp

// The one in-place write that can be taped.
void assign(const Tensor& target, const Tensor& value, const char* call = "assign");
// Whether `x` is a leaf that needs a gradient, or a view of one. The tape cannot hold a write to those.
bool in_leaf(const Tensor& x);
// Refuses a target that must not be written, and says whether the write has to be taped.
bool check_target(const char* call, const Tensor& target, Inputs sources);

// Where a view lies within its base.
struct Window {
  Window(const Array& base, const Array& view);
  // Zeros that are laid out as the base is, so that the window fits them.
  Tensor blank(Backend& backend) const;

  Array whole, part;  // Neither has storage, and part's offset is from whole's first element.
};
Tensor window(const Tensor& base, const Window& where);

// view.cpp

struct Subscript {
  enum { Integer, Slice, NewAxis, Ellipsis } kind;
  i64 start = 0, stop = 0, step = 1;  // As PySlice_Unpack gives them; an Integer is `start`.
};
Tensor index(const Tensor& x, std::vector<Subscript> subscripts);
Tensor reshape(const Tensor& x, Dims shape);
Tensor unsqueeze(const Tensor& x, int axis);
Tensor transpose(const Tensor& x, const Dims& axes);
Tensor swap_axes(const Tensor& x, int a, int b);
Tensor broadcast_to(const Tensor& x, const Dims& shape);
Tensors split(const Tensor& x, std::vector<i64> sizes, i64 axis);
Tensors unbind(const Tensor& x, i64 axis);
Tensor reinterpret(const Tensor& x, DType dtype);

// reduce.cpp

// No `axes` means all of them.
Tensor reduce(Reduction reduction, const Tensor& x, const std::optional<Dims>& axes, bool keepdim,
              std::optional<DType> dtype = {});
Tensor mean(const Tensor& x, const std::optional<Dims>& axes, bool keepdim, std::optional<DType> dtype = {});
inline Tensor sum(const Tensor& x, const Dims& axes) { return reduce(Reduction::Sum, x, axes, true); }
// Undoes a broadcast.
Tensor sum_to(const Tensor& x, const Dims& shape, DType dtype);

// scan.cpp, sort.cpp

// The running results; for Max and Min, their indices too. No `axis` means the flattened tensor.
Tensors scan(Scan kind, const Tensor& x, std::optional<i64> axis);
// The first `count` values in order, or all, and their indices. Without `with_values`, the values are null.
Tensors sort(const std::string& call, const Tensor& x, i64 axis, std::optional<i64> count, bool descending,
             bool with_values);
// Zeros of x's shape, to which `values` are added at `indices` along the axis.
Tensor spread_along(const Tensor& values, const Tensor& indices, int axis, const Dims& shape);
Tensor search(const Tensor& sorted, const Tensor& values, bool right);
Tensor nonzero(const Tensor& x);

// matmul.cpp

Tensor matmul(const Tensor& a, const Tensor& b, bool transpose_a = false, bool transpose_b = false);
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias);

// take.cpp

Tensor take(const Tensor& x, const Tensor& index, i64 axis, bool wrap);
Tensor put(const Tensor& x, const Tensor& index, i64 axis, const Tensor& values, bool add);

// softmax.cpp, norm.cpp, cross_entropy.cpp

Tensor softmax(const Tensor& x, i64 axis, bool log);
Tensor norm(const Tensor& x, int axes, const Tensor& weight, const Tensor& bias, double epsilon, bool centre);
enum class LossReduction { None, Sum, Mean };
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, i64 ignore, LossReduction reduction);

// update.cpp

void update(math::Rule rule, const math::Hyper<double>& hyper, Inputs weights, Inputs grads,
            std::span<const std::vector<Tensor>> states, Inputs mirrors, const Tensor& grad_scale);
Tensor sum_squares(Inputs tensors);
Tensor sum_squares_each(Inputs tensors);

}  // namespace pd
