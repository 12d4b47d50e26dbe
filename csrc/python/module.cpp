#include "cpu/blas.h"
#include "cpu/loops.h"
#include "python/bindings.h"
#include "python/intercept.h"

namespace pd {
void bind_comm(py::module_& core);
}

namespace pd::python {

void bind_channel_norms(Module& module);
void bind_losses(Module& module);
void bind_language(Module& module);
void bind_sequence(Module& module);
void bind_images(Module& module);
void bind_boxes(Module& module);
void bind_edges(Module& module);
void bind_gammas(Module& module);
void bind_grids(Module& module);
void bind_convolution(Module& module);

void bind_graphs(Module& module);
void bind_library(Module& module);
void bind_ledger(Module& module);
void bind_trace(Module& module);
namespace {

void register_python_side(const py::type& tensor, const py::sequence& dtypes, const py::object& to_dtype,
                          const py::object& to_operand) {
  const auto forever = [](py::object object) { return object.release().ptr(); };
  registered.tensor_class = reinterpret_cast<PyTypeObject*>(forever(tensor));
  for (int i = 0; i < kDTypeCount; ++i) registered.dtypes[i] = forever(dtypes[i]);
  registered.to_dtype = forever(to_dtype);
  registered.to_operand = forever(to_operand);
}

// The libraries themselves load at first use.
void locate_wheels() {
  for (const py::handle folder : py::module_::import("sys").attr("path")) {
    if (!py::isinstance<py::str>(folder)) continue;  // As imports do.
    package_folders().push_back(py::module_::import("os").attr("fsencode")(folder).cast<std::string>());
  }
  const py::object blas = py::module_::import("importlib.util").attr("find_spec")("scipy_openblas32");
  if (!blas.is_none()) cpu::set_blas_package(blas.attr("submodule_search_locations")[py::int_(0)].cast<std::string>());
}

void translate(std::exception_ptr exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const PythonError&) {
  } catch (const Error&) {
    set_error();
  }
}

}  // namespace
}  // namespace pd::python

PYBIND11_MODULE(_core, core) {
  using namespace pd::python;
  Module module(core);
  module.doc() = "The C++ core of paddle_dist.";
  pd::Unlocked::release = []() -> void* { return PyGILState_Check() ? PyEval_SaveThread() : nullptr; };
  pd::Unlocked::acquire = [](void* state) {
    or_sleep([&] { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); });
  };
  py::register_local_exception_translator(translate);
  locate_wheels();

  add_argument_functions(module.ptr());
  add_forms_type(module.ptr());
  add_interception(module.ptr());
  add_conversion_watching(module.ptr());
  add_size_type(module.ptr());
  add_tensor_type(module.ptr());
  add_elementwise(module.ptr());
  module.def("register", register_python_side);
  module.def("cpu_instruction_set", [] { return pd::cpu::loops().instruction_set; });
  bind_ops(module);
  bind_channel_norms(module);
  bind_shapes(module);
  bind_convolution(module);
  bind_indexing(module);
  bind_images(module);
  bind_boxes(module);
  bind_edges(module);
  bind_gammas(module);
  bind_grids(module);
  bind_autograd(module);
  bind_memory(module);
  bind_losses(module);
  bind_language(module);
  bind_sequence(module);
  bind_graphs(module);
  bind_library(module);
  bind_trace(module);
  bind_ledger(module);
  pd::bind_comm(module);
}
