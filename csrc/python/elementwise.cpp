// The functions, methods and operators that follow from math/elementwise.def.
#include <deque>

#include "python/intercept.h"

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

// A row and its operands.
struct Call {
  Row row;
  Tensor operands[3];

  Inputs inputs() const { return {operands, size_t(kRows[int(row)].inputs)}; }

  // The exponent, if this raises floats to a Python number, and else 0.
  double power() const {
    if (row != Row::pow || !operands[1]->weak || !is_inexact(operands[0]->dtype)) return 0;
    const Array& y = *operands[1];
    return y.dtype == DType::Int32 ? *y.data<i32>() : (y.dtype == DType::Float64 ? *y.data<double>() : 0);
  }

  // Moves to another row, where one is faster or this one does not fit the dtype.
  void refine() {
    if (row == Row::bitwise_not && operands[0]->dtype == DType::Bool) row = Row::logical_not;
    const double exponent = power();
    if (exponent == 2) row = Row::square;
    if (exponent == 0 || modes().autocast) return;  // Autocast goes by the row's name.
    if (exponent == 0.5) row = Row::sqrt;
    if (exponent == -0.5) row = Row::rsqrt;
    if (exponent == -1) row = Row::reciprocal;
  }

  Tensor result() {
    // In two steps, a 16-bit cube would be rounded twice.
    if (power() == 3 && !is_half(operands[0]->dtype)) return each(Row::square, operands[0]) * operands[0];
    refine();
    return map(row, inputs());
  }
};

// The keyword that a few functions have beyond their operands, with its default.
struct Option {
  std::string_view name, fallback, meaning;
};

constexpr Option option_of(Row row) {
  if (row == Row::add || row == Row::subtract) return {"alpha", "1", " y is first multiplied by alpha."};
  if (row == Row::divide) return {"rounding_mode", "None", " It is rounded if rounding_mode is 'trunc' or 'floor'."};
  return {};
}

void apply_option(Call& call, PyObject* value) {
  const char* name = kRows[int(call.row)].name;
  if (call.row == Row::divide) {
    const auto is = [&](const char* mode) {
      return PyUnicode_Check(value) && !PyUnicode_CompareWithASCIIString(value, mode);
    };
    if (value == Py_None) return;
    if (!is("trunc") && !is("floor")) {
      PyErr_Format(PyExc_ValueError, "divide: rounding_mode=%R is not one of None, 'trunc', 'floor'", value);
      throw PythonError();
    }
    call.row = is("trunc") ? Row::trunc_divide : Row::floor_divide;
    return;
  }
  int overflow;
  if (PyLong_Check(value) && PyLong_AsLongAndOverflow(value, &overflow) == 1) return;
  const Tensor alpha = operand_from(value, Py_None), x = call.operands[0], y = call.operands[1];
  if (!alpha) fail(TypeError, name, ": alpha must be a number, not ", Py_TYPE(value)->tp_name);
  broadcast_shapes(name, x->shape, y->shape);
  const Owned factor(call.row == Row::add ? Py_NewRef(value) : checked(PyNumber_Negative(value)));
  call = {Row::muladd, {y, operand_from(factor.get(), Owned(wrap(x)).get()), x}};
}

// In Paddle these alone take `out` by position, before `name`.
bool out_comes_first(const RowInfo& info) { return std::string_view(info.name).starts_with("bitwise_"); }

int operand_position(Row row, std::string_view keyword) {
  if (keyword == "input") return 0;
  if (keyword == "other" || (keyword == "exponent" && row == Row::pow)) return 1;
  return std::ranges::find(kOperandNames, keyword) - kOperandNames;
}

// Takes what signature_of() shows. The state of `which` is twice the row, plus 1 if in place.
PyObject* call(PyObject* which, PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  return guarded([&] {
    const long code = *static_cast<long*>(PyModule_GetState(which));
    const bool in_place = code % 2;
    Call call{Row(code / 2)};
    const RowInfo& info = kRows[code / 2];
    if (intercepted()) return hand_over(text(info.name, in_place ? "_" : "").c_str(), args, positional, keywords);
    PyObject *objects[3] = {}, *out = Py_None, *option = nullptr;
    std::copy_n(args, std::min<int>(positional, info.inputs), objects);
    if (positional > info.inputs) {
      const bool with_out = !in_place && out_comes_first(info);
      if (with_out) out = args[info.inputs];
      if (positional > info.inputs + 1 + with_out)
        fail(TypeError, info.name, ": it takes ", info.inputs, " operands and a name, not ", positional, " arguments");
      // A number here was meant for something else, such as alpha.
      if (PyObject* name = args[positional - 1]; name != out && name != Py_None && !PyUnicode_Check(name))
        fail(TypeError, info.name, ": argument ", positional, " is `name`, a string, and not ", Py_TYPE(name)->tp_name);
    }

    for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); ++k) {
      const char* utf8 = PyUnicode_AsUTF8(PyTuple_GET_ITEM(keywords, k));
      if (!utf8) throw PythonError();
      const std::string_view keyword = utf8;
      if (const int at = operand_position(call.row, keyword); at < info.inputs && !objects[at]) {
        objects[at] = args[positional + k];
      } else if (keyword == "out" && !in_place && out == Py_None) {
        out = args[positional + k];
      } else if (!keyword.empty() && keyword == option_of(call.row).name) {
        option = args[positional + k];
      } else if (keyword != "name") {
        fail(TypeError, info.name, ": the argument '", keyword, "' is unknown, or given twice");
      }
    }
    for (int i = 0; i < info.inputs; ++i) {
      if (!objects[i]) fail(TypeError, info.name, ": the argument '", kOperandNames[i], "' is missing");
    }

    PyObject* culprit;
    if (!to_operands({objects, size_t(info.inputs)}, call.operands, culprit)) {
      fail(TypeError, info.name, ": expected a Tensor, and got ", Py_TYPE(culprit)->tp_name,
           "; make one with to_tensor()");
    }
    if (option) apply_option(call, option);
    if (in_place) out = objects[0];
    if (out == Py_None) return wrap(call.result());
    if (!is_tensor(out)) fail(TypeError, info.name, ": it can only write to a Tensor, not to ", Py_TYPE(out)->tp_name);
    if (out != objects[0] && std::ranges::count(unwrap(out)->shape, 0)) {  // It takes the result's shape.
      const Owned arguments(checked(PyImport_ImportModule("paddle_dist.tensor.arguments")));
      return checked(PyObject_CallMethod(arguments.get(), "written", "NO", wrap(call.result()), out));
    }
    call.refine();
    map_into(call.row, call.inputs(), unwrap(out));
    return Py_NewRef(out);
  });
}

template <class F>
PyObject* binary(const char* name, PyObject* x, PyObject* y, F&& function) {
  return guarded([&] {
    PyObject *objects[] = {x, y}, *culprit;
    Tensor operands[2];
    if (!to_operands(objects, operands, culprit)) return Py_NewRef(Py_NotImplemented);
    return intercepted() ? hand_over(name, {x, y}) : wrap(function(operands));
  });
}

PyObject* binary_row(Row row, PyObject* x, PyObject* y) {
  return binary(kRows[int(row)].name, x, y,
                [&](Tensor* in) { return Call{row, {std::move(in[0]), std::move(in[1])}}.result(); });
}

template <Row row>
PyObject* slot(PyObject* x, PyObject* y) {
  return binary_row(row, x, y);
}

// In `[1] * paddle.shape(x)[0]` the tensor is a count, and Python repeats the list once the tensor has declined.
PyObject* multiply_or_repeat(PyObject* x, PyObject* y) {
  const auto repeats = [](PyObject* sequence, PyObject* count) {
    if (!(PyList_Check(sequence) || PyTuple_Check(sequence)) || !is_tensor(count)) return false;
    const Tensor& tensor = unwrap(count);
    return tensor->ndim() == 0 || (tensor->numel() == 1 && is_integer(tensor->dtype));
  };
  return repeats(x, y) || repeats(y, x) ? Py_NewRef(Py_NotImplemented) : binary_row(Row::multiply, x, y);
}

std::string signature_of(Row row, bool in_place) {
  const RowInfo& info = kRows[int(row)];
  const Option option = option_of(row);
  const bool early_out = !in_place && out_comes_first(info), late_out = !in_place && !early_out;
  return text("(", row == Row::trunc ? "input" : std::string_view("x, y, z").substr(0, 3 * info.inputs - 2),
              early_out ? ", out=None" : "", ", name=None", late_out || !option.name.empty() ? ", *" : "",
              option.name.empty() ? "" : text(", ", option.name, "=", option.fallback), late_out ? ", out=None" : "",
              ")");
}

PyObject* make_function(PyObject* module, int row, bool in_place) {
  static std::deque<std::string> strings;
  static std::deque<PyMethodDef> definitions;
  const RowInfo& info = kRows[row];
  const std::string& name = strings.emplace_back(text(info.name, in_place ? "_" : ""));
  const std::string& doc =
      strings.emplace_back(text(name, signature_of(Row(row), in_place), "\n--\n\n", info.summary, ", for each element",
                                in_place ? ", written over the first argument." : ".", option_of(Row(row)).meaning));
  PyMethodDef& definition = definitions.emplace_back(
      PyMethodDef{name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
                  METH_FASTCALL | METH_KEYWORDS, doc.c_str()});
  // Only a function that is bound to a module is pickled by its name, as a layer that holds it needs.
  static PyModuleDef holder = {PyModuleDef_HEAD_INIT, "row", nullptr, sizeof(long)};
  const Owned which(checked(PyModule_Create(&holder))), module_name(checked(PyModule_GetNameObject(module)));
  *static_cast<long*>(PyModule_GetState(which.get())) = 2 * row + in_place;
  return checked(PyCFunction_NewEx(&definition, which.get(), module_name.get()));
}

}  // namespace

void set_operators(PyTypeObject& type) {
  static PyNumberMethods number;
  number.nb_add = slot<Row::add>;
  number.nb_subtract = slot<Row::subtract>;
  number.nb_multiply = multiply_or_repeat;
  number.nb_true_divide = slot<Row::divide>;
  number.nb_floor_divide = slot<Row::floor_divide>;
  number.nb_remainder = slot<Row::remainder>;
  number.nb_and = slot<Row::bitwise_and>;
  number.nb_or = slot<Row::bitwise_or>;
  number.nb_xor = slot<Row::bitwise_xor>;
  number.nb_power = [](PyObject* x, PyObject* y, PyObject* modulus) {
    return modulus == Py_None ? binary_row(Row::pow, x, y) : Py_NewRef(Py_NotImplemented);
  };
  number.nb_negative = [](PyObject* x) {
    if (intercepted()) return hand_over("neg", {x});
    return guarded([&] { return wrap(-unwrap(x)); });
  };
  number.nb_invert = [](PyObject* x) {
    if (intercepted()) return hand_over("bitwise_not", {x});
    return guarded([&] { return wrap(Call{Row::bitwise_not, {unwrap(x)}}.result()); });
  };
  number.nb_matrix_multiply = [](PyObject* x, PyObject* y) {
    return binary("matmul_operator", x, y, [](Tensor* in) {
      const DType left = in[0]->dtype, right = in[1]->dtype;
      // Autocast has its own way with floats, which casts each weight only once.
      if (left == right || (modes().autocast && is_float(left) && is_float(right))) return matmul(in[0], in[1]);
      const DType dtype = is_float(left) && is_float(right) ? left : promote(left, right);
      return matmul(as_dtype(in[0], dtype), as_dtype(in[1], dtype));
    });
  };
  type.tp_as_number = &number;
  type.tp_richcompare = [](PyObject* x, PyObject* y, int relation) {
    constexpr Row rows[] = {Row::less_than, Row::less_equal,   Row::equal,
                            Row::not_equal, Row::greater_than, Row::greater_equal};
    // Programs ask `x != []` to see whether a placeholder has been filled.
    if ((PyList_Check(y) || PyTuple_Check(y)) && Py_SIZE(y) == 0) return Py_NewRef(Py_NotImplemented);
    return binary_row(rows[relation], x, y);
  };
}

void add_elementwise(PyObject* module) {
  const Owned public_names(checked(PyList_New(0))), rows(checked(PyTuple_New(kRowCount)));
  for (int row = 0; row < kRowCount; ++row) {
    for (const bool in_place : {false, true}) {
      const Owned function(make_function(module, row, in_place)),
          name(checked(PyObject_GetAttrString(function.get(), "__name__")));
      if (PyObject_SetAttr(module, name.get(), function.get()) < 0) throw PythonError();
      if (!in_place) PyTuple_SET_ITEM(rows.get(), row, Py_NewRef(name.get()));
      if (kRows[row].face < (in_place ? Face::Writes : Face::Pure)) continue;
      const Owned method(checked(PyInstanceMethod_New(function.get())));
      if (PyDict_SetItem(tensor_base_type.tp_dict, name.get(), method.get()) < 0 ||
          PyList_Append(public_names.get(), name.get()) < 0) {
        throw PythonError();
      }
    }
  }
  if (PyModule_AddObjectRef(module, "__all__", public_names.get()) < 0) throw PythonError();
  if (PyModule_AddObjectRef(module, "ROWS", rows.get()) < 0) throw PythonError();
  PyType_Modified(&tensor_base_type);
}

}  // namespace pd::python
