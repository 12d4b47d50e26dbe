// Ops that show the same storage in another way. They have no kernel, unless they are asked for copies.
#include "ops/chain.h"
#include "ops/layout.h"
#include "ops/shapes.h"
#include "ops/tape.h"

namespace pd {
namespace {

template <class Derived>
struct View : Primitive<Derived> {
  bool is_view() const final { return true; }
};

struct Index : View<Index> {
  std::vector<Subscript> subscripts;

  explicit Index(std::vector<Subscript> subscripts) : subscripts(std::move(subscripts)) {}
  const char* name() const override { return "index"; }

  Tensors infer(Inputs in) override {
    const Array& x = *in[0];
    int given = 0, ellipses = 0;
    for (const Subscript& s : subscripts) {
      given += s.kind == Subscript::Integer || s.kind == Subscript::Slice;
      ellipses += s.kind == Subscript::Ellipsis;
    }
    if (given > x.ndim()) fail(IndexError, "index: ", given, " indices are too many for a tensor of shape ", x.shape);
    if (ellipses > 1) fail(IndexError, "index: an index can hold only one '...'");

    Array view{x.storage, x.offset, x.dtype};
    int axis = 0;
    const auto add_axis = [&](i64 size, i64 stride) {
      view.shape.push_back(size);
      view.strides.push_back(stride);
    };
    const auto keep = [&](int count) {
      for (; count > 0; --count, ++axis) add_axis(x.shape[axis], x.strides[axis]);
    };
    for (const Subscript& s : subscripts) {
      if (s.kind == Subscript::NewAxis) {
        add_axis(1, 1);
      } else if (s.kind == Subscript::Ellipsis) {
        keep(x.ndim() - given);
      } else {
        const i64 size = x.shape[axis], stride = x.strides[axis];
        i64 start = s.start < 0 ? s.start + size : s.start;
        if (s.kind == Subscript::Slice) {
          const i64 low = s.step < 0 ? -1 : 0, high = size + low;
          start = std::clamp(start, low, high);
          const i64 stop = std::clamp(s.stop < 0 ? s.stop + size : s.stop, low, high);
          const i64 distance = s.step < 0 ? start - stop : stop - start;
          const i64 count = distance > 0 ? (distance - 1) / std::abs(s.step) + 1 : 0;
          add_axis(count, count > 1 ? stride * s.step : stride);
          if (count == 0) start = 0;
        } else if (start < 0 || start >= size) {
          fail(IndexError, "index: ", s.start, " is out of range for axis ", axis, " of a tensor of shape ", x.shape);
        }
        view.offset += start * stride * item_size(x.dtype);
        ++axis;
      }
    }
    keep(x.ndim() - axis);
    return one(Tensor(view));
  }

  void grad(Backward& b) const override {
    b.results[0] = zeros(b.target(0).shape, b.grads[0]->dtype, b.grads[0]->backend());
    assign(index(b.results[0], subscripts), b.grads[0]);
  }
};

struct Reshape : View<Reshape> {
  Dims shape;

  explicit Reshape(const Dims& shape) : shape(shape) {}
  const char* name() const override { return "reshape"; }
  Tensors infer(Inputs in) override { return one(Tensor(try_reshape(*in[0], shape).value())); }
  void grad(Backward& b) const override { b.results[0] = reshape(b.grads[0], b.target(0).shape); }
};

struct Transpose : View<Transpose> {
  Dims axes;

  explicit Transpose(const Dims& axes) : axes(axes) {}
  const char* name() const override { return "transpose"; }

  Tensors infer(Inputs in) override {
    const Array& x = *in[0];
    Tensor view(x);
    unsigned seen = 0;
    for (int i = 0; i < axes.size() && axes.size() == x.ndim(); ++i) {
      const int axis = checked_axis("transpose", axes[i], x.ndim());
      seen |= 1u << axis;
      view->shape[i] = x.shape[axis];
      view->strides[i] = x.strides[axis];
    }
    if (axes.size() != x.ndim() || seen + 1 != 1u << x.ndim()) {
      fail(ValueError, "transpose: ", axes, " does not list each axis of shape ", x.shape, " once");
    }
    return one(std::move(view));
  }

  void grad(Backward& b) const override {
    Dims inverse = axes;
    for (int i = 0; i < axes.size(); ++i) inverse[(axes[i] + axes.size()) % axes.size()] = i;
    // Nobody writes to this gradient, so it can be viewed as it lies, which is often the order that the input has.
    const Tensor& g = b.grads[0];
    const Tensor source = g->reordered && !b.taped() ? untaped_alias(g) : g;
    if (source.get() != g.get()) source->reordered = false;
    b.results[0] = transpose(source, inverse);
  }
};

struct Broadcast : View<Broadcast> {
  Dims shape;

  explicit Broadcast(const Dims& shape) : shape(shape) {}
  const char* name() const override { return "broadcast_to"; }
  Tensors infer(Inputs in) override {
    if (!broadcasts_to(in[0]->shape, shape))
      fail(ValueError, "broadcast_to: shape ", in[0]->shape, " does not broadcast to ", shape);
    check_shape(shape, in[0]->dtype);
    return one(Tensor(broadcast(*in[0], shape)));
  }
  void grad(Backward& b) const override { b.results[0] = b.grads[0]; }
};

// With `drop`, the pieces have size one and lose the axis.
struct Split : Primitive<Split> {
  std::vector<i64> sizes;
  int axis;
  bool drop, copies;

  Split(std::vector<i64> sizes, int axis, bool drop, bool copies = false)
      : sizes(std::move(sizes)), axis(axis), drop(drop), copies(copies) {}
  const char* name() const override { return drop ? "unbind" : "split"; }
  Form form() const override { return form_of(PiecesForm{u8(axis), false, drop}); }
  bool is_view() const override { return !copies; }
  bool only_moves() const override { return true; }

  template <class F>
  void for_pieces(const Array& whole, F&& f) const {
    i64 start = 0;
    for (size_t i = 0; i < sizes.size(); start += sizes[i++]) {
      Array piece = narrow(whole, axis, start, sizes[i]);
      if (drop) {
        piece.shape.erase(axis);
        piece.strides.erase(axis);
      }
      f(i, piece);
    }
  }

  Tensors infer(Inputs in) override {
    i64 left = in[0]->shape[axis];
    for (const i64 size : sizes) left = size < 0 || left < 0 ? -1 : left - size;
    if (left != 0)
      fail(ValueError, "split: the sizes must not be negative, and must add up to axis ", axis, " of shape ",
           in[0]->shape);
    Tensors pieces;
    for_pieces(*in[0], [&](int, const Array& piece) {
      pieces.push_back(copies ? unfilled_as(in, piece.shape, piece.dtype, piece.backend()) : Tensor(piece));
    });
    return pieces;
  }

  void run(Arrays in, Arrays out) const override {
    for_pieces(*in[0], [&](int i, const Array& piece) { copy_array(piece, *out[i]); });
  }

  // The whole gradient, if the pieces' gradients already lie side by side, as attention leaves those of q, k and v.
  Tensor already_joined(const Backward& b) const {
    const Tensor& first = b.grads[0];
    if (!first || first->reordered || b.taped()) return {};
    const Array whole = first->reshaped(b.target(0).shape);
    bool joined = true;
    for_pieces(whole, [&](int i, const Array& piece) {
      const Tensor& g = b.grads[i];
      joined = joined && g && g->storage == piece.storage && g->offset == piece.offset && g->strides == piece.strides;
    });
    return joined ? window(first, Window(*first, whole)) : Tensor();
  }

  void grad(Backward& b) const override {
    if ((b.results[0] = already_joined(b))) return;
    Tensors parts;
    for (int i = 0; i < std::ssize(b.grads); ++i) {
      parts.push_back(b.grads[i] ? b.grads[i] : zeros(b.node->outputs[i]));
    }
    b.results[0] = drop ? stack(parts, axis) : concat(parts, axis);
  }
};

struct Reinterpret : View<Reinterpret> {
  DType dtype, from;

  Reinterpret(DType dtype, DType from) : dtype(dtype), from(from) {}
  const char* name() const override { return "view"; }

  Tensors infer(Inputs in) override {
    Tensor view(*in[0]);
    view->dtype = dtype;
    const int before = item_size(from), after = item_size(dtype), last = view->ndim() - 1;
    if (before == after) return one(std::move(view));
    bool fits = last >= 0 && (view->strides[last] == 1 || view->shape[last] <= 1) && view->offset % after == 0;
    for (int i = 0; i <= last; ++i) {
      i64& count = i == last ? view->shape[i] : view->strides[i];
      fits = fits && (count * before % after == 0 || (i < last && view->shape[i] == 1));
      count = count * before / after;
    }
    if (!fits)
      fail(ValueError, "view: a ", from, " tensor of shape ", in[0]->shape, " and strides ", in[0]->strides,
           " cannot be seen as ", dtype);
    view->strides[last] = 1;
    return one(std::move(view));
  }

  void grad(Backward& b) const override { b.results[0] = reinterpret(clone(b.grads[0]), from); }
};

}  // namespace

Tensor index(const Tensor& x, std::vector<Subscript> subscripts) { return apply(Index(std::move(subscripts)), {x}); }

Tensor reshape(const Tensor& x, Dims shape) {
  const Dims asked = shape;
  i64* unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  const bool valid = std::ranges::none_of(shape, [](i64 size) { return size < 0; });
  if (valid) check_shape(shape, x->dtype);
  const i64 known = shape.product();
  if (unknown != shape.end()) *unknown = known > 0 ? x->numel() / known : 0;
  if (!valid || shape.product() != x->numel() || (unknown != shape.end() && known == 0)) {
    fail(ValueError, "reshape: a tensor of shape ", x->shape, " cannot take the shape ", asked);
  }
  if (x->reordered) restore_order(x);
  return apply(Reshape(shape), {x->contiguous() || try_reshape(*x, shape) ? x : clone(x)});
}

Tensor unsqueeze(const Tensor& x, int axis) {
  Dims shape = x->shape;
  shape.insert(axis < 0 ? axis + shape.size() + 1 : axis, 1);
  return reshape(x, shape);
}

Tensor transpose(const Tensor& x, const Dims& axes) { return apply(Transpose(axes), {x}); }

Tensor swap_axes(const Tensor& x, int a, int b) {
  Dims axes;
  for (int i = 0; i < x->ndim(); ++i) axes.push_back(i == a ? b : (i == b ? a : i));
  return transpose(x, axes);
}

Tensor broadcast_to(const Tensor& x, const Dims& shape) { return apply(Broadcast(shape), {x}); }

Tensors split(const Tensor& x, std::vector<i64> sizes, i64 axis) {
  return apply_all(Split(std::move(sizes), checked_axis("split", axis, x->ndim()), false), {x});
}

Tensors unbind(const Tensor& x, i64 axis) {
  axis = checked_axis("unbind", axis, x->ndim());
  return apply_all(Split(std::vector<i64>(x->shape[axis], 1), axis, true), {x});
}

Tensors cut(const Tensor& x, std::vector<i64> sizes, i64 axis) {
  return apply_all(Split(std::move(sizes), checked_axis("split", axis, x->ndim()), false, true), {x});
}

Tensors unstack(const Tensor& x, i64 axis) {
  axis = checked_axis("unstack", axis, x->ndim());
  return apply_all(Split(std::vector<i64>(x->shape[axis], 1), axis, true, true), {x});
}

Tensor reinterpret(const Tensor& x, DType dtype) {
  const auto [low, high] = std::minmax({x->dtype, dtype});
  const bool same_numbers = low == high || (is_complex(high) && is_float(low) && item_size(high) == 2 * item_size(low));
  return apply(Reinterpret(dtype, x->dtype), {same_numbers ? x : detach(x)});
}

}  // namespace pd
