// What Tensor.shape gives: a list that, as in Paddle, also equals a tuple of the same sizes.
#include "python/values.h"

namespace pd::python {
namespace {

PyTypeObject size_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

// Takes over the list's items.
PyObject* size_of_list(Owned list) {
  PyObject* size = checked(size_type.tp_alloc(&size_type, 0));
  auto *from = reinterpret_cast<PyListObject*>(list.get()), *to = reinterpret_cast<PyListObject*>(size);
  std::swap(from->ob_item, to->ob_item);
  std::swap(from->allocated, to->allocated);
  Py_SET_SIZE(to, Py_SIZE(from));
  Py_SET_SIZE(from, 0);
  return size;
}

PyObject* compare(PyObject* self, PyObject* other, int relation) {
  return guarded([&] {
    const Owned list(PyTuple_Check(other) ? checked(PySequence_List(other)) : Py_NewRef(other));
    return PyList_Type.tp_richcompare(self, list.get(), relation);
  });
}

PyObject* subscript(PyObject* self, PyObject* key) {
  return guarded([&] {
    Owned result(checked(PyList_Type.tp_as_mapping->mp_subscript(self, key)));
    return PySlice_Check(key) ? size_of_list(std::move(result)) : result.release();
  });
}

// A list on the left is left alone, or `sizes += x.shape` would not change `sizes` in place.
PyObject* add(PyObject* left, PyObject* right) {
  const bool joins =
      PyTuple_Check(left) || (PyObject_TypeCheck(left, &size_type) && (PyTuple_Check(right) || PyList_Check(right)));
  if (!joins) Py_RETURN_NOTIMPLEMENTED;
  return guarded([&] {
    Owned joined(checked(PySequence_List(left)));
    if (PyList_SetSlice(joined.get(), PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, right) < 0) throw PythonError();
    return size_of_list(std::move(joined));
  });
}

// Saved data must not depend on this class, so it is pickled and copied as a plain list.
PyObject* reduce_size(PyObject* self, PyObject*) { return Py_BuildValue("O(N)", &PyList_Type, PySequence_List(self)); }

PyObject* numel(PyObject* self, PyObject*) {
  return guarded([&] { return PyLong_FromLong(dims_from(self).product()); });
}

PyMethodDef size_methods[] = {{"__reduce__", reduce_size, METH_NOARGS},
                              {"numel", numel, METH_NOARGS, "numel($self)\n--\n\nThe product of the sizes."},
                              {}};
PyMappingMethods size_mapping = {nullptr, subscript};
PyNumberMethods operators = {add};

}  // namespace

PyObject* size_from(const Dims& dims) { return size_of_list(Owned(list_from(dims))); }

// Making one costs as much as a small op, and a program has few shapes.
PyObject* count_from(const Dims& shape) {
  static struct {
    Dims shape;
    PyObject* count = nullptr;
  } recent[64];
  u64 hash = 0;
  for (const i64 size : shape) hash = (hash + size + 1) * 0x9e3779b97f4a7c15;
  auto& slot = recent[hash >> 58];
  if (slot.count && slot.shape == shape) return Py_NewRef(slot.count);
  const Dims key = shape;
  PyObject* count = checked(PyObject_CallOneArg(count_class, Owned(list_from(key)).get()));
  slot.shape = key;
  Py_XSETREF(slot.count, Py_NewRef(count));
  return count;
}

void add_size_type(PyObject* module) {
  size_type.tp_name = "paddle_dist._core.Size";
  size_type.tp_base = &PyList_Type;
  size_type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE;
  size_type.tp_richcompare = compare;
  size_type.tp_as_mapping = &size_mapping;
  size_type.tp_as_number = &operators;
  size_type.tp_doc =
      "Size(iterable=(), /)\n--\n\nA tensor's shape: a list that also equals a tuple, and joins with one.";
  size_type.tp_methods = size_methods;
  if (PyModule_AddType(module, &size_type) < 0) throw PythonError();
}

}  // namespace pd::python
