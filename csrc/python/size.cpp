// What Tensor.shape gives: a list that, as in Paddle, also equals a tuple of the same sizes.
#include "python/capi.h"

namespace pd::python {
namespace {

PyTypeObject size_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

// Takes over the list's items.
PyObject* size_from(Owned list) {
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
    return PySlice_Check(key) ? size_from(std::move(result)) : result.release();
  });
}

// Saved data must not depend on this class, so it is pickled and copied as a plain list.
PyObject* reduce(PyObject* self, PyObject*) { return Py_BuildValue("O(N)", &PyList_Type, PySequence_List(self)); }

PyObject* numel(PyObject* self, PyObject*) {
  return guarded([&] { return PyLong_FromLong(dims_from(self).product()); });
}

PyMethodDef methods[] = {
    {"__reduce__", reduce, METH_NOARGS}, {"numel", numel, METH_NOARGS, "The product of the sizes."}, {}};
PyMappingMethods mapping = {nullptr, subscript};

}  // namespace

PyObject* size_from(const Dims& dims) { return size_from(Owned(list_from(dims))); }

void add_size_type(PyObject* module) {
  size_type.tp_name = "paddle_dist._core.Size";
  size_type.tp_base = &PyList_Type;
  size_type.tp_flags = Py_TPFLAGS_DEFAULT;
  size_type.tp_richcompare = compare;
  size_type.tp_as_mapping = &mapping;
  size_type.tp_methods = methods;
  if (PyModule_AddType(module, &size_type) < 0) throw PythonError();
}

}  // namespace pd::python
