// Lets tracing see int(n), float(n) and range(n) of a traced size. Python makes such a number plain without asking, or
// whatever it answers. The three are types, so their names cannot be rebound as `len` is; their call slots are set.
#include "python/intercept.h"

namespace pd::python {
namespace {

PyTypeObject* traced_class = nullptr;
PyObject* conversion_hook = nullptr;

bool is_traced(PyObject* object) {
  return PyObject_TypeCheck(object, traced_class) || (intercepted() && is_tensor(object));
}

// What Python does for a type that has no call slot of its own.
PyObject* call_as_type(PyObject* type, PyObject* const* args, size_t flagged_count, PyObject* keywords) {
  return guarded([&] {
    const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    if (count == 1 && !keywords && type == reinterpret_cast<PyObject*>(&PyLong_Type)) return PyNumber_Long(args[0]);
    return PyType_Type.tp_call(type, tuple_of(args, count).get(), dict_of(args + count, keywords).get());
  });
}

template <PyTypeObject& type>
struct Watched {
  static inline vectorcallfunc own = nullptr;

  static PyObject* call(PyObject* self, PyObject* const* args, size_t flagged_count, PyObject* keywords) {
    const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    if (keywords || std::none_of(args, args + count, is_traced)) return own(self, args, flagged_count, keywords);
    return guarded([&] {
      Owned made(checked(PyObject_CallFunctionObjArgs(conversion_hook, self, tuple_of(args, count).get(), nullptr)));
      return made.get() == Py_NotImplemented ? own(self, args, flagged_count, keywords) : made.release();
    });
  }

  static void watch() {
    own = type.tp_vectorcall ? type.tp_vectorcall : call_as_type;
    type.tp_vectorcall = call;
  }
};

PyObject* watch_conversions(PyObject*, PyObject* args) {
  PyObject *kind, *hook;
  if (!PyArg_ParseTuple(args, "O!O:watch_conversions", &PyType_Type, &kind, &hook)) return nullptr;
  if (conversion_hook) Py_RETURN_NONE;
  traced_class = reinterpret_cast<PyTypeObject*>(Py_NewRef(kind));
  conversion_hook = Py_NewRef(hook);
  Watched<PyLong_Type>::watch();
  Watched<PyFloat_Type>::watch();
  Watched<PyRange_Type>::watch();
  Py_RETURN_NONE;
}

PyMethodDef conversion_functions[] = {{"watch_conversions", watch_conversions, METH_VARARGS}, {}};

}  // namespace

void add_conversion_watching(PyObject* module) {
  if (PyModule_AddFunctions(module, conversion_functions) < 0) throw PythonError();
}

}  // namespace pd::python
