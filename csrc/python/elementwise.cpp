// The functions, methods and operators that follow from math/elementwise.def.
#include <deque>

#include "python/capi.h"

namespace pd::python {
namespace {

// False if one of the objects cannot be an operand, and then `culprit` is that one.
bool to_operands(std::span<PyObject* const> objects, Tensor* operands, PyObject*& culprit) {
  const auto first_tensor = std::ranges::find_if(objects, is_tensor);
  for (size_t i = 0; i < objects.size(); ++i) {
    culprit = objects[i];
    if (first_tensor == objects.end() || !(operands[i] = operand_from(objects[i], *first_tensor))) return false;
  }
  return true;
}

Tensor compute(Row row, Inputs in) {
  // The usual powers, which pow() would compute slowly. In two steps, a 16-bit cube would be rounded twice.
  if (row == Row::pow && in[1]->weak && is_inexact(in[0]->dtype)) {
    const Array& y = *in[1];
    const double power = y.dtype == DType::Int32 ? *y.data<i32>() : (y.dtype == DType::Float64 ? *y.data<double>() : 0);
    if (power == 2) return map(Row::square, in.first(1));
    if (power == 3 && !is_half(in[0]->dtype)) return each(Row::multiply, map(Row::square, in.first(1)), in[0]);
  }
  return map(row, in);
}

// f(x, y, z, name=None, *, out=None), with as many operands as the row has. `which` is twice the row, plus 1 if in
// place.
PyObject* call(PyObject* which, PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  return guarded([&] {
    const long code = PyLong_AsLong(which);
    const Row row = Row(code / 2);
    const RowInfo& info = kRows[code / 2];
    if (positional > info.inputs + 1)
      fail(TypeError, info.name, ": it takes ", info.inputs, " operands and a name, not ", positional, " arguments");

    PyObject *objects[3] = {}, *out = Py_None;
    std::copy_n(args, std::min<int>(positional, info.inputs), objects);
    for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); ++k) {
      const char* utf8 = PyUnicode_AsUTF8(PyTuple_GET_ITEM(keywords, k));
      if (!utf8) throw PythonError();
      const std::string_view keyword = utf8;
      const int at = std::ranges::find(kOperandNames, keyword) - kOperandNames;
      if (at < info.inputs && !objects[at]) {
        objects[at] = args[positional + k];
      } else if (keyword == "out" && code % 2 == 0) {
        out = args[positional + k];
      } else if (keyword != "name") {
        fail(TypeError, info.name, ": the argument '", keyword, "' is unknown, or given twice");
      }
    }
    for (int i = 0; i < info.inputs; ++i) {
      if (!objects[i]) fail(TypeError, info.name, ": the argument '", kOperandNames[i], "' is missing");
    }

    Tensor operands[3];
    PyObject* culprit;
    if (!to_operands({objects, size_t(info.inputs)}, operands, culprit)) {
      fail(TypeError, info.name, ": expected a Tensor, and got ", Py_TYPE(culprit)->tp_name,
           "; make one with to_tensor()");
    }
    if (code % 2) out = objects[0];
    if (out == Py_None) return wrap(compute(row, Inputs(operands, info.inputs)));
    if (!is_tensor(out)) fail(TypeError, info.name, ": it can only write to a Tensor, not to ", Py_TYPE(out)->tp_name);
    map_into(row, Inputs(operands, info.inputs), unwrap(out));
    return Py_NewRef(out);
  });
}

template <class F>
PyObject* binary(PyObject* x, PyObject* y, F&& function) {
  return guarded([&] {
    PyObject *objects[] = {x, y}, *culprit;
    Tensor operands[2];
    return to_operands(objects, operands, culprit) ? wrap(function(operands)) : Py_NewRef(Py_NotImplemented);
  });
}

PyObject* binary_row(Row row, PyObject* x, PyObject* y) {
  return binary(x, y, [&](Inputs in) { return compute(row, in); });
}

template <Row row>
PyObject* slot(PyObject* x, PyObject* y) {
  return binary_row(row, x, y);
}

PyObject* make_function(PyObject* module, int row, bool in_place) {
  static std::deque<std::string> strings;
  static std::deque<PyMethodDef> definitions;
  const RowInfo& info = kRows[row];
  const std::string& name = strings.emplace_back(text(info.name, in_place ? "_" : ""));
  const std::string& doc =
      strings.emplace_back(text(name, "(", std::string_view("x, y, z").substr(0, 3 * info.inputs - 2), ", name=None",
                                in_place ? "" : ", *, out=None", ")\n--\n\n", info.summary, ", for each element",
                                in_place ? ", written over x." : "."));
  PyMethodDef& definition = definitions.emplace_back(
      PyMethodDef{name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
                  METH_FASTCALL | METH_KEYWORDS, doc.c_str()});
  const Owned which(checked(PyLong_FromLong(2 * row + in_place))), module_name(checked(PyModule_GetNameObject(module)));
  return checked(PyCFunction_NewEx(&definition, which.get(), module_name.get()));
}

}  // namespace

void set_operators(PyTypeObject& type) {
  static PyNumberMethods number;
  number.nb_add = slot<Row::add>;
  number.nb_subtract = slot<Row::subtract>;
  number.nb_multiply = slot<Row::multiply>;
  number.nb_true_divide = slot<Row::divide>;
  number.nb_floor_divide = slot<Row::floor_divide>;
  number.nb_remainder = slot<Row::remainder>;
  number.nb_and = slot<Row::bitwise_and>;
  number.nb_or = slot<Row::bitwise_or>;
  number.nb_xor = slot<Row::bitwise_xor>;
  number.nb_power = [](PyObject* x, PyObject* y, PyObject* modulus) {
    return modulus == Py_None ? binary_row(Row::pow, x, y) : Py_NewRef(Py_NotImplemented);
  };
  number.nb_negative = [](PyObject* x) { return guarded([&] { return wrap(-unwrap(x)); }); };
  number.nb_matrix_multiply = [](PyObject* x, PyObject* y) {
    return binary(x, y, [](Inputs in) { return matmul(in[0], in[1]); });
  };
  type.tp_as_number = &number;
  type.tp_richcompare = [](PyObject* x, PyObject* y, int relation) {
    constexpr Row rows[] = {Row::less_than, Row::less_equal,   Row::equal,
                            Row::not_equal, Row::greater_than, Row::greater_equal};
    return binary_row(rows[relation], x, y);
  };
}

void add_elementwise(PyObject* module) {
  for (int row = 0; row < kRowCount; ++row) {
    for (const bool in_place : {false, true}) {
      const Owned function(make_function(module, row, in_place)), method(checked(PyInstanceMethod_New(function.get())));
      const char* name = reinterpret_cast<PyCFunctionObject*>(function.get())->m_ml->ml_name;
      if (PyModule_AddObjectRef(module, name, function.get()) < 0 ||
          PyDict_SetItemString(tensor_base_type.tp_dict, name, method.get()) < 0) {
        throw PythonError();
      }
    }
  }
  PyType_Modified(&tensor_base_type);
}

}  // namespace pd::python
