// Hands each call that Python makes on tensors to a function of this thread's, which is how programs are traced.
#pragma once

#include "python/capi.h"

namespace pd::python {

// The number of threads that are intercepting, so that the others need not look at their own state. Under the GIL.
extern int intercepting_threads;
bool this_thread_intercepts();

inline bool intercepted() { return intercepting_threads && this_thread_intercepts(); }

// Returns `interceptor(what, args, keywords)`, during which nothing is intercepted. The arguments are a vectorcall's.
PyObject* hand_over(PyObject* what, PyObject* const* args, Py_ssize_t positional, PyObject* keywords);
PyObject* hand_over(const char* name, PyObject* const* args, Py_ssize_t positional, PyObject* keywords = nullptr);

inline PyObject* hand_over(const char* name, std::initializer_list<PyObject*> args) {
  return hand_over(name, args.begin(), args.size());
}

// A vectorcall's arguments. `values` are those of the keywords, which may be null.
Owned tuple_of(PyObject* const* args, Py_ssize_t count);
Owned dict_of(PyObject* const* values, PyObject* keywords);

void add_interception(PyObject* module);
void add_conversion_watching(PyObject* module);

}  // namespace pd::python
