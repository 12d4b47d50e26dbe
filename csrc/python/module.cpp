#include <pybind11/pybind11.h>

namespace pd {
void bind_comm(pybind11::module_& core);
}

PYBIND11_MODULE(_core, module) {
  module.doc() = "The C++ core of paddle_dist.";
  pd::bind_comm(module);
}
