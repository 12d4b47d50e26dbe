// Square brackets, and the ops that pick elements by indices. paddle_dist/_core.pyi describes the functions.
#include "python/indexing.h"

#include "python/intercept.h"

#include <set>

#include "ops/counting.h"
#include "ops/take.h"
#include "python/bindings.h"

namespace pd::python {

const char* lasting(std::string_view name) {
  static auto& names = *new std::set<std::string, std::less<>>;
  const auto found = names.find(name);
  return (found != names.end() ? found : names.emplace(name).first)->c_str();
}

namespace {

Subscript integer_from(PyObject* item) {
  const i64 value = PyNumber_AsSsize_t(item, PyExc_IndexError);
  if (value == -1 && PyErr_Occurred()) throw PythonError();
  return {Subscript::Integer, value};
}

// Null unless it is a list of plain integers.
Tensor listed_index(PyObject* item) {
  if (!PyList_CheckExact(item)) return {};
  const Array index = Array::empty({PyList_GET_SIZE(item)}, DType::Int64, cpu_backend());
  for (i64 i = 0; i < index.shape[0]; ++i) {
    if (!PyLong_CheckExact(PyList_GET_ITEM(item, i))) return {};
    index.data<i64>()[i] = integer_from(PyList_GET_ITEM(item, i)).start;
  }
  return Tensor(index);
}

// NumPy's integers, and 0-d arrays and tensors of them, count as integers, and so give views.
void add_item(Key& key, PyObject* x, PyObject* item) {
  const auto add_index = [&](const Tensor& index) { key.indices.push_back(int(key.subscripts.size()), index); };
  if (is_tensor(item)) {
    const Tensor& index = unwrap(item);
    const bool single = index->ndim() == 0 && is_integer(index->dtype) && !index->storage->shape_only;
    single ? key.subscripts.push_back(integer_from(item)) : add_index(index);
  } else if (item == Py_None || item == Py_Ellipsis) {
    key.subscripts.push_back({item == Py_None ? Subscript::NewAxis : Subscript::Ellipsis});
  } else if (PySlice_Check(item)) {
    Subscript& s = key.subscripts.emplace_back(Subscript{Subscript::Slice});
    if (PySlice_Unpack(item, &s.start, &s.stop, &s.step) < 0) throw PythonError();
  } else if (PyBool_Check(item)) {
    add_index(scalar(item == Py_True));
  } else if (PyLong_Check(item) || (PyIndex_Check(item) && !PySequence_Check(item))) {
    key.subscripts.push_back(integer_from(item));
  } else if (const Tensor listed = listed_index(item)) {
    add_index(listed);
  } else {
    add_item(key, x, Owned(checked(PyObject_CallMethod(x, "_index_from", "(O)", item))).get());
  }
}

Key key_from(PyObject* x, PyObject* object) {
  Key key;
  if (!PyTuple_Check(object)) {
    add_item(key, x, object);
    return key;
  }
  key.subscripts.reserve(PyTuple_GET_SIZE(object));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); ++i) add_item(key, x, PyTuple_GET_ITEM(object, i));
  return key;
}

Tensor values_from(const char* call, PyObject* object, PyObject* x) {
  Tensor values = operand_from(object, x);
  if (!values) fail(TypeError, call, ": a Tensor cannot hold a ", Py_TYPE(object)->tp_name);
  return values;
}

void store(const char* call, PyObject* x, PyObject* object, PyObject* value, bool add) {
  Key key = key_from(x, object);
  const Tensor values = values_from(call, value, x);
  if (!key.indices.empty()) return set_items(call, unwrap(x), key, values, add ? Combine::Add : Combine::Assign);
  const Tensor view = index(unwrap(x), std::move(key.subscripts));
  assign(view, add ? view + as_dtype(values, view->dtype) : values, call);
}

const Tensor& tensor_from(const char* call, py::handle object) {
  if (!is_tensor(object.ptr()))
    fail(TypeError, call, ": expected a Tensor, and got ", Py_TYPE(object.ptr())->tp_name,
         "; make one with to_tensor()");
  return unwrap(object.ptr());
}

Selection selection_from(const char* call, std::string_view form, const Tensor& x, const Tensor& index, py::handle at) {
  enum { Vector, Updates, Rows, Along, Broadcast, Samples };
  const int kind = choice(call, form, {"vector", "updates", "rows", "along", "broadcast", "samples"});
  const i64 axis = at.is_none() ? 0 : integer_from(at.ptr()).start;
  if (kind == Rows) return select_rows(call, *x, axis, index);
  if (kind == Samples) {
    if (x->ndim() != 2 || index->ndim() != 2 || x->shape[0] != index->shape[0])
      fail(ValueError, call, ": it needs two matrices with as many rows, and got ", x->shape, " and ", index->shape);
    Selection selection = select_along(call, *x, axis, index, false);
    selection.wrap = false;
    return selection;
  }
  if (kind > Updates) return select_along(call, *x, axis, index, kind == Broadcast);
  const bool column = index->ndim() == 2 && index->shape[1] == 1;
  if (index->ndim() > 1 && !column) fail(ValueError, call, ": the index must be 1-d, and has shape ", index->shape);
  const Tensor vector = column ? reshape(index, {index->shape[0]}) : index;
  return select_at(call, *x, {checked_axis(call, axis, x->ndim())}, Inputs(&vector, 1));
}

Tensor gather(std::string_view name, std::string_view form, py::handle source, py::handle index, py::handle axis) {
  const char* call = lasting(name);
  const Tensor& x = tensor_from(call, source);
  return take(x, selection_from(call, form, x, tensor_from(call, index), axis));
}

// One slice for each index. Any more are left out.
Tensor updates_for(const Selection& selection, const Tensor& updates) {
  if (updates->shape == selection.shape) return updates;
  Dims longer = selection.shape;
  if (selection.indices[0]->ndim() > 0 && updates->ndim() > 0) longer[0] = std::max(longer[0], updates->shape[0]);
  if (updates->shape != longer)
    fail(ValueError, selection.call, ": x and the index need updates of shape ", selection.shape, ", not ",
         updates->shape);
  return index(updates, {{Subscript::Slice, 0, selection.shape[0]}});
}

Tensor scatter(std::string_view name, std::string_view form, py::handle target, py::handle index, py::handle axis,
               py::handle value, std::string_view how, bool in_place) {
  const char* call = lasting(name);
  const Tensor& x = tensor_from(call, target);
  const Selection selection = selection_from(call, form, x, tensor_from(call, index), axis);
  const Tensor values = form == "updates" ? updates_for(selection, tensor_from(call, value))
                                          : values_from(call, value.ptr(), target.ptr());
  const auto combine = Combine(choice(call, how, {"assign", "add", "multiply", "amax", "amin"}));
  if (!in_place) return put(x, selection, values, combine);
  put_into(x, selection, values, combine);
  return x;
}

Tensor masked_select(py::handle source, py::handle flags) {
  constexpr const char* call = "masked_select";
  const Tensor &x = tensor_from(call, source), &mask = tensor_from(call, flags);
  if (mask->dtype != DType::Bool) fail(TypeError, call, ": the mask must be bool, not ", mask->dtype);
  const Dims shape = broadcast_shapes(call, x->shape, mask->shape);
  Key key;
  key.indices.push_back(0, mask->shape == shape ? mask : broadcast_to(mask, shape));
  return get_items(call, x->shape == shape ? x : broadcast_to(x, shape), key);
}

py::object ranked_or_none(std::string_view name, py::handle source, py::handle at, std::string_view kind, i64 rank,
                          i64 count) {
  const char* call = lasting(name);
  const Tensor& x = tensor_from(call, source);
  if (x->backend().is_gpu() || x->ndim() == 0 || x->numel() == 0 || is_complex(x->dtype) ||
      !PyLong_CheckExact(at.ptr()))
    return py::none();
  const int axis = checked_axis(call, integer_from(at.ptr()).start, x->ndim());
  const Ranking ranking{Ranking::Kind(choice(call, kind, {"given", "middle", "middle_of_rest"})), rank};
  // Sorting finds a few of the smallest in a long line sooner than counting does.
  if (ranking.kind == Ranking::Given && rank + 1 < x->shape[axis] / 64) return py::none();
  const Tensors found = pick_ranked(call, x, axis, ranking, count);
  return py::make_tuple(found[0], found[1]);
}

}  // namespace

PyObject* get_item(PyObject* x, PyObject* object) {
  if (intercepted()) return hand_over("getitem", {x, object});
  return guarded([&] {
    Key key = key_from(x, object);
    return wrap(key.indices.empty() ? index(unwrap(x), std::move(key.subscripts)) : get_items("index", unwrap(x), key));
  });
}

int set_item(PyObject* x, PyObject* key, PyObject* value) {
  return guarded(-1, [&] {
    if (!value) fail(TypeError, "the elements of a Tensor cannot be deleted");
    if (intercepted()) return Owned(hand_over("setitem", {x, key, value})) ? 0 : -1;
    store("setitem", x, key, value, false);
    return 0;
  });
}

void bind_indexing(Module& m) {
  m.def("gather", gather);
  m.def("scatter", scatter);
  m.def("masked_select", masked_select);
  m.def("pick_ranked", ranked_or_none);
  m.def("tally", [](const Tensor& x, i64 count, const std::optional<std::tuple<double, double, DType>>& bins) {
    return tally(x, count, bins ? std::optional(Binning{get<0>(*bins), get<1>(*bins), get<2>(*bins)}) : std::nullopt);
  });
  m.def("set_items", [](std::string_view call, py::handle x, py::handle key, py::handle value, bool add) {
    tensor_from(lasting(call), x);
    store(lasting(call), x.ptr(), key.ptr(), value.ptr(), add);
  });
}

}  // namespace pd::python
