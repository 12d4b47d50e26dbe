#include "python/intercept.h"

namespace pd::python {
namespace {

// Stands where a graph's recorder would, and so learns of any op or read that comes by a way that is not intercepted.
struct Net final : Recorder {
  static void report(const char* what) {
    const Locked locked;
    const Owned name(checked(PyUnicode_FromString(what)));
    Py_DECREF(checked(hand_over("escaped", {name.get()})));
  }
  bool defer(const Op& op, Arrays, Arrays, bool) override {
    report(op.name());
    return false;
  }
  void run() override { report("a read of values"); }
  void note(Leaf&) override { report("grad"); }
} net;

thread_local PyObject* interceptor = nullptr;
thread_local Recorder* displaced = nullptr;

// Takes the reference to `next`, and gives the one to what it replaces. Either may be null.
PyObject* exchange(PyObject* next) {
  if (next && !interceptor) displaced = std::exchange(modes().recorder, &net);
  if (!next && interceptor) modes().recorder = displaced;
  intercepting_threads += bool(next) - bool(interceptor);
  return std::exchange(interceptor, next);
}

PyObject* set_interceptor(PyObject*, PyObject* next) {
  PyObject* before = exchange(next == Py_None ? nullptr : Py_NewRef(next));
  return before ? before : Py_NewRef(Py_None);
}

PyMethodDef interceptor_functions[] = {{"set_interceptor", set_interceptor, METH_O}, {}};

}  // namespace

int intercepting_threads = 0;

bool this_thread_intercepts() { return interceptor; }

Owned tuple_of(PyObject* const* args, Py_ssize_t count) {
  Owned listed(checked(PyTuple_New(count)));
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SET_ITEM(listed.get(), i, Py_NewRef(args[i]));
  return listed;
}

Owned dict_of(PyObject* const* values, PyObject* keywords) {
  Owned named(checked(PyDict_New()));
  for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); ++k) {
    if (PyDict_SetItem(named.get(), PyTuple_GET_ITEM(keywords, k), values[k]) < 0) throw PythonError();
  }
  return named;
}

PyObject* hand_over(PyObject* what, PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  return guarded([&] {
    const Owned listed = tuple_of(args, positional), named = dict_of(args + positional, keywords);
    PyObject* function = exchange(nullptr);
    PyObject* result = PyObject_CallFunctionObjArgs(function, what, listed.get(), named.get(), nullptr);
    Py_XDECREF(exchange(function));
    return result;
  });
}

PyObject* hand_over(const char* name, PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  const Owned what(PyUnicode_FromString(name));
  return what ? hand_over(what.get(), args, positional, keywords) : nullptr;
}

void add_interception(PyObject* module) {
  if (PyModule_AddFunctions(module, interceptor_functions) < 0) throw PythonError();
}

}  // namespace pd::python
