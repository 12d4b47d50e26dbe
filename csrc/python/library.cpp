// The way into and out of an op that NumPy or CuPy computes, and the CPU's kernels that spare some that way.
// paddle_dist/_core.pyi describes them.
#include <pybind11/numpy.h>

#include "graph/graph.h"
#include "ops/factors.h"
#include "ops/fourier.h"
#include "ops/order.h"
#include "ops/tape.h"
#include "python/bindings.h"
#include "python/indexing.h"

namespace pd::python {
namespace {

using List = std::vector<Tensor>;

DType library_dtype(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

// The tensor's own memory. Not through DLPack, which would mark it as shared for good.
py::object numpy_view(const Tensor& x) {
  static py::handle dtypes[kDTypeCount];
  py::handle& dtype = dtypes[int(x->dtype)];
  if (!dtype) dtype = py::dtype(name_of(x->dtype)).release();
  std::vector<py::ssize_t> strides;
  for (const i64 stride : x->strides) strides.push_back(stride * item_size(x->dtype));
  return py::array(py::reinterpret_borrow<py::dtype>(dtype), {x->shape.begin(), x->shape.end()}, std::move(strides),
                   x->numel() ? x->data() : nullptr, py::cast(x));
}

py::list library_operands(const List& tensors) {
  py::list operands;
  for (const Tensor& x : tensors) operands.append(x->backend().is_gpu() ? py::cast(x) : numpy_view(x));
  return operands;
}

List library_sources(const std::string& call, const std::vector<py::handle>& inputs) {
  List sources;
  for (const py::handle input : inputs) {
    if (!is_tensor(input.ptr()))
      fail(TypeError, call, ": expected a Tensor, and got ", Py_TYPE(input.ptr())->tp_name,
           "; make one with to_tensor()");
    const Tensor x = unwrap(input.ptr());
    if (only_stores(x->dtype))
      fail(TypeError, call, ": ", name_of(x->dtype),
           " only stores values, and nothing computes with it; use astype() first");
    restore_order(x);
    sources.push_back(is_half(x->dtype) ? cast(x, DType::Float32) : x->backend().is_gpu() ? contiguous(x) : x);
  }
  return sources;
}

// What a recording may keep: no history, and no later change of shape.
List without_history(const List& tensors) {
  List kept;
  for (const Tensor& x : tensors) kept.push_back(detach(x));
  return kept;
}

List library_call(const std::string& call, const py::object& run, const std::vector<py::handle>& inputs,
                  const std::vector<Blank>& blanks, const py::object& history) {
  if (inputs.empty()) fail(ValueError, call, ": a library op needs an input");
  const List sources = library_sources(call, inputs);
  Backend& backend = common_backend(call.c_str(), sources);
  List results;
  {
    const bool no_values = std::ranges::any_of(sources, [](const Tensor& x) { return x->storage->shape_only; });
    const Scoped blank(modes().shape_only, modes().shape_only || no_values);
    for (const auto& [shape, dtype] : blanks) results.push_back(empty(shape, library_dtype(dtype), backend));
  }
  if (std::ranges::any_of(results, [](const Tensor& x) { return x->numel() > 0; })) {
    const List reads = without_history(sources);
    auto fill = [kept = keep(run.ptr()), reads, writes = without_history(results)] {
      const Locked gil;
      call_python(kept.get(), library_operands(reads), library_operands(writes));
    };
    host_call(call, std::move(fill), reads, results);
  }
  if (!history.is_none() && modes().grad && std::ranges::any_of(sources, [](const Tensor& x) { return needs_grad(x); }))
    results = call_python(history.ptr(), sources, results).cast<List>();
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_half(blanks[i].second)) results[i] = cast(results[i], blanks[i].second);
  }
  return results;
}

}  // namespace

void bind_library(Module& m) {
  m.def("library_call", library_call);
  m.attr("lane_rows") = kLaneRows;
  m.def("factorize", [](std::string_view call, std::string_view kind, const List& inputs, std::vector<Blank> blanks,
                        std::string_view reason) {
    const char* name = lasting(call);
    const int chosen = choice(name, kind,
                              {"cholesky", "qr", "svd", "eigh", "solve", "det", "cofactors", "lu", "lower", "upper",
                               "unit_lower", "unit_upper"});
    return tensors_of(factorize(name, Factoring(chosen), inputs, std::move(blanks), lasting(reason)));
  });
  m.def("short_fourier", [](std::string_view call, std::string_view kind, const Tensor& x, int axis, i64 n,
                            double scale) {
    const char* name = lasting(call);
    return short_fourier(name, Fourier(choice(name, kind, {"fftn", "ifftn", "rfftn", "irfftn"})), x, axis, n, scale);
  });
}

}  // namespace pd::python
