// The ops of ops/shapes.h, and changing what a tensor's Python object shows. paddle_dist/_core.pyi describes them.
#include "ops/shapes.h"

#include "autograd/leaf.h"
#include "graph/graph.h"
#include "ops/channels.h"
#include "ops/tape.h"
#include "python/bindings.h"

namespace pd::python {
namespace {

// One integer or several, in any form that integers() takes.
Dims loose(const py::handle& value) {
  PyObject* object = value.ptr();
  if (PyList_Check(object) || PyTuple_Check(object)) {
    const std::span items(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
    const auto inexact = [](PyObject* item) { return is_tensor(item) && is_inexact(unwrap(item)->dtype); };
    if (std::ranges::none_of(items, inexact)) return dims_from(object);
  }
  if (PyLong_CheckExact(object)) {
    const i64 number = PyNumber_AsSsize_t(object, PyExc_ValueError);
    if (number == -1 && PyErr_Occurred()) throw PythonError();
    return {number};
  }
  return dims_from(py::module_::import("paddle_dist._core").attr("integers")(value).ptr());
}

// Has a refusal open with `call`, the op that the user called.
template <class F>
auto named(std::string_view call, const F& body) {
  try {
    return body();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const size_t space = message.find(' ');
    fail(error.kind, call, ": ",
         space > 0 && space != message.npos && message[space - 1] == ':' ? message.substr(space + 1) : message);
  }
}

// The object moves on to what `make` gives. Its old tensor lives on wherever it is needed, as the base of other views.
template <class F>
void become(std::string_view call, const py::handle& object, const F& make) {
  const Tensor x = pybind11::detail::require_tensor(object.ptr());
  if (x->storage->refiller)
    fail(RuntimeError, call,
         ": a sharded parameter cannot change its shape or dtype; do that before sharding the model");
  const bool is_leaf = !needs_grad(x) || !x->history;
  if (is_leaf && x->requires_grad && modes().grad) {
    fail(ValueError, call,
         ": a leaf tensor with stop_gradient=False cannot be changed in place; do it under no_grad()");
  }
  Graph::run_host_calls();
  // A history has to follow the new shape, even under no_grad().
  const Scoped taping(modes().grad, modes().grad || !is_leaf);
  const Tensor result = make();
  // A parameter keeps its hooks.
  if (is_leaf && (x->requires_grad || x->leaf) && !needs_grad(result)) return set_data(x, *result);
  if (!is_leaf && x->leaf && slot_of(x->history).retained.lock() && needs_grad(result))
    slot_of(result->history).retained = leaf_of(result);
  x->wrapper = nullptr;
  result->wrapper = object.ptr();
  reinterpret_cast<PyTensor*>(object.ptr())->tensor = result;
}

Tensor reshape_loosely(const Tensor& x, const py::handle& shape) {
  return reshape(x, resolve_zeros(x->shape, loose(shape)));
}

Tensor filled(const Dims& shape, const py::handle& value, DType dtype, Backend& backend) {
  return value.is_none() ? empty(shape, dtype, backend) : copy(value.cast<Value>(), shape, dtype, backend);
}

}  // namespace

void bind_shapes(Module& m) {
  m.def("channels_to_last", channels_to_last);
  m.def("channels_to_first", channels_to_first);
  m.def("diagonal", diagonal);
  m.def("unfold", unfold);
  m.def("reversed", reversed);
  m.def("as_strided", as_strided);
  m.def("same_storage", [](const Tensor& x, const Tensor& y) { return x->storage == y->storage; });
  m.def("cut",
        [](const Tensor& x, std::vector<i64> sizes, i64 axis) { return tensors_of(cut(x, std::move(sizes), axis)); });
  m.def("unstack", [](const Tensor& x, i64 axis) { return tensors_of(unstack(x, axis)); });
  m.def("stack", [](const std::vector<Tensor>& parts, i64 axis) { return stack(parts, axis); });
  m.def("triangle", triangle);
  m.def("ramp", [](i64 count, double start, double step, std::optional<double> last, DType dtype, Device device) {
    return ramp(count, start, step, last, dtype, device);
  });
  m.def("filled", [](std::string_view call, py::handle shape, const py::handle& value, DType dtype, Device device) {
    return named(call, [&] { return filled(loose(shape), value, dtype, device); });
  });
  m.def("eye", [](const Dims& shape, DType dtype, Device device) {
    const Tensor x = named("eye", [&] { return zeros(shape, dtype, device); });
    assign(diagonal(x, 0, 0, 1), scalar(true), "eye");
    return x;
  });
  m.def("filled_like", [](std::string_view call, const py::handle& like, const py::handle& value) {
    return named(call, [&] {
      const Tensor& x = pybind11::detail::require_tensor(like.ptr());
      return filled(x->shape, value, x->dtype, x->backend());
    });
  });

  m.def("reshape_loosely", [](std::string_view call, const Tensor& x, const py::handle& shape) {
    return named(call, [&] { return reshape_loosely(x, shape); });
  });
  m.def("permute", [](const Tensor& x, const py::handle& axes) { return transpose(x, loose(axes)); });
  m.def("swap_axes", [](const Tensor& x, i64 a, i64 b) {
    const int ndim = std::max(x->ndim(), 1);
    return swap_axes(x, checked_axis("transpose", a, ndim), checked_axis("transpose", b, ndim));
  });
  m.def("flatten", flatten);
  m.def("squeeze",
        [](const Tensor& x, const py::handle& axes) { return squeeze(x, axes.is_none() ? Dims() : loose(axes)); });
  m.def("unsqueeze", [](const Tensor& x, const py::handle& axes) { return unsqueeze_each(x, loose(axes)); });
  m.def("expand", [](std::string_view call, const Tensor& x, const py::handle& shape) {
    return named(call, [&] { return expand(x, loose(shape)); });
  });
  m.def("tile", [](std::string_view call, const Tensor& x, const py::handle& counts) {
    return named(call, [&] { return tile(x, loose(counts)); });
  });
  m.def("repeat_each", [](const Tensor& x, i64 count, i64 axis) {
    return named("repeat_interleave", [&] { return repeat_each(x, count, axis); });
  });
  m.def("meshgrid", [](const std::vector<Tensor>& vectors) {
    return named("meshgrid", [&] { return tensors_of(meshgrid(vectors)); });
  });
  m.def("cut_evenly", [](std::string_view call, const Tensor& x, i64 count, i64 axis) {
    return named(call, [&] { return tensors_of(cut_evenly(x, count, axis)); });
  });

  m.def("become", [](std::string_view call, const py::handle& x, const py::handle& make) {
    become(call, x, [&] { return call_python(make.ptr()).cast<Tensor>(); });
  });
  m.def("reshape_in_place", [](const py::handle& x, const py::handle& shape) {
    named("reshape_", [&] { become("reshape_", x, [&] { return reshape_loosely(unwrap(x.ptr()), shape); }); });
  });
}

}  // namespace pd::python
