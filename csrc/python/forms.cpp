// A Python function that also takes other names for its keywords, and a list of integers spread over several arguments.
// A wrapper written in Python would cost as much as a small op.
#include "graph/graph.h"
#include "python/intercept.h"

namespace pd::python {
namespace {

struct Forms {
  PyObject_HEAD vectorcallfunc vectorcall;
  PyObject* function;
  PyObject* aliases;  // A dict from the other name to the parameter's own.
  Py_ssize_t spread;  // The position of the list, or -1.
  PyObject* variant;  // What takes the calls in PyTorch's order, or None.
  int fused;          // Whether it is a composite whose steps are worth fusing.
  PyObject* dict;
  PyObject* weak_references;
};

// Null if no keyword is an alias.
Owned renamed(const Forms& forms, PyObject* keywords) {
  Owned names;
  const Py_ssize_t count = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  for (Py_ssize_t k = 0; k < count; ++k) {
    PyObject* own = PyDict_GetItem(forms.aliases, PyTuple_GET_ITEM(keywords, k));
    if (!own) continue;
    if (!names) names.reset(checked(PySequence_List(keywords)));
    PyList_SetItem(names.get(), k, Py_NewRef(own));
  }
  return Owned(names ? checked(PyList_AsTuple(names.get())) : nullptr);
}

// Whether an axis comes second, or is named `dim` where nothing else stands in that place.
bool leads_with_axis(PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  if (positional > 1) return !is_tensor(args[1]) && PyIndex_Check(args[1]) && !PySequence_Check(args[1]);
  for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); ++k) {
    if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, k), "dim") == 0) return true;
  }
  return false;
}

PyObject* forward(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  return guarded([&] {
    const Forms& forms = *reinterpret_cast<Forms*>(self);
    if (forms.variant != Py_None && leads_with_axis(args, PyVectorcall_NARGS(flags), keywords))
      return PyObject_Vectorcall(forms.variant, args, flags, keywords);
    const Owned names = renamed(forms, keywords);
    if (names) keywords = names.get();
    const Py_ssize_t positional = PyVectorcall_NARGS(flags), at = forms.spread;
    if (at < 0 || positional <= at + 1 || !PyIndex_Check(args[at + 1]))
      return PyObject_Vectorcall(forms.function, args, flags, keywords);

    const Owned list(checked(PyTuple_New(positional - at)));
    for (Py_ssize_t i = at; i < positional; ++i) PyTuple_SET_ITEM(list.get(), i - at, Py_NewRef(args[i]));
    SmallVector<PyObject*, 8> packed;
    for (Py_ssize_t i = 0; i <= at; ++i) packed.push_back(i < at ? args[i] : list.get());
    for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); ++k) packed.push_back(args[positional + k]);
    return PyObject_Vectorcall(forms.function, &packed[0], at + 1, keywords);
  });
}

// Fusing spares trips through memory, and costs tens of microseconds for each new shape.
bool repays_fusing(std::span<PyObject* const> args) {
  constexpr i64 kLeastElements = 1 << 17;
  const auto is_large = [](PyObject* x) {
    return is_tensor(x) && unwrap(x)->numel() >= kLeastElements && !unwrap(x)->backend().is_gpu();
  };
  if (std::ranges::none_of(args, is_large)) return false;
  const auto* graph = static_cast<const Graph*>(modes().recorder);
  return !graph || !graph->recording();
}

PyObject* forward_fused(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  return guarded([&] {
    Owned result;
    Graph::fused([&] { result.reset(forward(self, args, flags, keywords)); });
    return result.release();
  });
}

// A function that is given a list for a tensor trips over `x.shape` or the like. This says what was wrong instead.
void explain_missing_attribute(PyObject* self, std::span<PyObject* const> args) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  const auto& missing = *reinterpret_cast<PyAttributeErrorObject*>(error);
  const auto holds_it = [&](PyObject* arg) {
    if (!PyList_Check(arg) && !PyTuple_Check(arg)) return arg == missing.obj;
    return arg == missing.obj ||
           std::count(PySequence_Fast_ITEMS(arg), PySequence_Fast_ITEMS(arg) + Py_SIZE(arg), missing.obj);
  };
  if (!missing.obj || !missing.name || is_tensor(missing.obj) || std::ranges::none_of(args, holds_it) ||
      !PyObject_HasAttr(reinterpret_cast<PyObject*>(registered.tensor_class), missing.name)) {
    return PyErr_Restore(type, error, traceback);
  }
  const Owned dropped[] = {Owned(type), Owned(error), Owned(traceback)}, name(PyObject_GetAttrString(self, "__name__"));
  if (name) {
    PyErr_Format(PyExc_TypeError, "%S: expected a Tensor, and got %s; make one with to_tensor()", name.get(),
                 Py_TYPE(missing.obj)->tp_name);
  }
}

// Has a refusal that names no op, such as one of Python's own about an argument, open with the function's name.
void name_refusal(PyObject* self) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  PyObject* const refusals[] = {PyExc_TypeError, PyExc_ValueError, PyExc_IndexError, PyExc_MemoryError};
  PyObject*& args = reinterpret_cast<PyBaseExceptionObject*>(error)->args;
  if (std::ranges::count(refusals, type) && args && PyTuple_GET_SIZE(args) == 1) {
    const char* text = PyUnicode_AsUTF8(PyTuple_GET_ITEM(args, 0));
    const std::string_view message = text ? text : ":", head = message.substr(0, message.find(' '));
    if (head == "out:" || !(head.ends_with(':') || head.ends_with("()"))) {
      const Owned name(PyObject_GetAttrString(self, "__name__"));
      PyObject* named = name ? Py_BuildValue("(N)", PyUnicode_FromFormat("%S: %s", name.get(), text)) : nullptr;
      if (named) Py_SETREF(args, named);
    }
  }
  PyErr_Restore(type, error, traceback);
}

PyObject* call_forms(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  if (intercepted()) return hand_over(self, args, PyVectorcall_NARGS(flags), keywords);
  const std::span all(args, PyVectorcall_NARGS(flags) + (keywords ? PyTuple_GET_SIZE(keywords) : 0));
  const bool fuses = reinterpret_cast<Forms*>(self)->fused && repays_fusing(all);
  PyObject* result = (fuses ? forward_fused : forward)(self, args, flags, keywords);
  if (!result && PyErr_ExceptionMatches(PyExc_AttributeError)) explain_missing_attribute(self, all);
  if (!result) name_refusal(self);
  return result;
}

PyObject* make(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject *function, *aliases, *variant = Py_None;
  Py_ssize_t spread;
  int fused = false;
  if (!PyArg_ParseTuple(args, "OO!n|Op", &function, &PyDict_Type, &aliases, &spread, &variant, &fused)) return nullptr;
  auto* forms = reinterpret_cast<Forms*>(type->tp_alloc(type, 0));
  if (!forms) return nullptr;
  forms->vectorcall = call_forms;
  forms->function = Py_NewRef(function);
  forms->aliases = Py_NewRef(aliases);
  forms->spread = spread;
  forms->fused = fused;
  forms->variant = Py_NewRef(variant);
  return reinterpret_cast<PyObject*>(forms);
}

int traverse_forms(PyObject* self, visitproc visit, void* arg) {
  const Forms& forms = *reinterpret_cast<Forms*>(self);
  for (PyObject* held : {forms.function, forms.aliases, forms.variant, forms.dict}) Py_VISIT(held);
  return 0;
}

void destroy_forms(PyObject* self) {
  const Forms& forms = *reinterpret_cast<Forms*>(self);
  PyObject_GC_UnTrack(self);
  if (forms.weak_references) PyObject_ClearWeakRefs(self);
  for (PyObject* held : {forms.function, forms.aliases, forms.variant, forms.dict}) Py_XDECREF(held);
  Py_TYPE(self)->tp_free(self);
}

PyObject* opened(PyObject* self, PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  return forward(self, args, positional, keywords);
}

// Pickled and copied by name, as a function is.
PyObject* reduce_forms(PyObject* self, PyObject*) { return PyObject_GetAttrString(self, "__qualname__"); }

PyMethodDef forms_methods[] = {
    {"__reduce__", reduce_forms, METH_NOARGS},
    {"_opened", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(opened)), METH_FASTCALL | METH_KEYWORDS},
    {}};
PyGetSetDef forms_attributes[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {}};
PyTypeObject forms_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

}  // namespace

void add_forms_type(PyObject* module) {
  forms_type.tp_name = "paddle_dist._core.Forms";
  forms_type.tp_basicsize = sizeof(Forms);
  forms_type.tp_flags =
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR;
  forms_type.tp_new = make;
  forms_type.tp_dealloc = destroy_forms;
  forms_type.tp_traverse = traverse_forms;
  forms_type.tp_call = PyVectorcall_Call;
  forms_type.tp_vectorcall_offset = offsetof(Forms, vectorcall);
  forms_type.tp_dictoffset = offsetof(Forms, dict);
  forms_type.tp_weaklistoffset = offsetof(Forms, weak_references);
  forms_type.tp_descr_get = [](PyObject* self, PyObject* instance, PyObject*) {
    return instance ? PyMethod_New(self, instance) : Py_NewRef(self);
  };
  forms_type.tp_repr = [](PyObject* self) { return PyObject_Repr(reinterpret_cast<Forms*>(self)->function); };
  forms_type.tp_methods = forms_methods;
  forms_type.tp_getset = forms_attributes;
  if (PyModule_AddType(module, &forms_type) < 0) throw PythonError();
}

}  // namespace pd::python
