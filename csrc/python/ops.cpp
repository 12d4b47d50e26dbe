// The primitives that are not elementwise, the op path's modes, and graphs. paddle_dist/_core.pyi describes them.
#include <array>
#include <cmath>

#include "ops/renewable.h"
#include "ops/segment.h"
#include "python/bindings.h"

namespace pd::python {
namespace {

using namespace py::literals;
using List = std::vector<Tensor>;
using Numbers = std::array<double, 13>;

math::Rule rule_named(std::string_view given) {
#define X(rule, name, states) name,
  return math::Rule(choice("update", given, {PD_UPDATE_RULES(X)}));
#undef X
}

math::Hyper<double> hyper_of(const Numbers& numbers) {
  const auto [step, keep, l1, l2, low, high, beta1, beta2, unbias2, epsilon, extra, least, most] = numbers;
  return {step, keep, l1, l2, low, high, beta1, 1 - beta1, beta2, 1 - beta2, unbias2, epsilon, extra, least, most};
}

void bind_creation(Module& m) {
  m.def("empty", [](const Dims& shape, DType dtype, Device device) { return empty(shape, dtype, device); });
  m.def("full", [](const Dims& shape, const Value& value, DType dtype, Device device) {
    return copy(value, shape, dtype, device);
  });
  m.def(
      "generate",
      [](std::string_view sequence, const Dims& shape, DType dtype, Device device, u64 seed, u64 stream, double scale,
         double shift, i64 first, const std::optional<Dims>& steps) {
        return generate(Sequence(choice("generate", sequence, {"position", "uniform", "normal"})), shape, dtype, device,
                        seed, stream, scale, shift, first, steps.value_or(contiguous_strides(shape)));
      },
      "sequence"_a, "shape"_a, "dtype"_a, "device"_a, "seed"_a = 0, "stream"_a = 0, "scale"_a = 1.0, "shift"_a = 0.0,
      "first"_a = 0, "steps"_a = py::none());
  m.def("cast", cast);
  m.def("contiguous", contiguous);
  m.def("transfer", [](const Tensor& x, Device device) { return transfer(x, device); });
  m.def("assign", [](const Tensor& target, const Value& value) { assign(target, value); });
  m.def("overwrite", [](const Tensor& target, const Value& value) {
    const Scoped taping(modes().grad, modes().grad && !in_leaf(target));
    assign(target, value);
  });
  m.def("concat", [](const List& parts, i64 axis) { return concat(parts, axis); });
  m.def("take", take, "x"_a, "index"_a, "axis"_a, "wrap"_a = true);
  m.def("put", put, "x"_a, "index"_a, "axis"_a, "values"_a, "add"_a);
}

void bind_views(Module& m) {
  m.def("reshape", reshape);
  m.def("transpose", transpose);
  m.def("broadcast_to", broadcast_to);
  m.def("split",
        [](const Tensor& x, std::vector<i64> sizes, i64 axis) { return tensors_of(split(x, std::move(sizes), axis)); });
  m.def("unbind", [](const Tensor& x, i64 axis) { return tensors_of(unbind(x, axis)); });
  m.def("reinterpret", reinterpret);
}

void bind_math(Module& m) {
  m.def(
      "reduce",
      [](std::string_view kind, const Tensor& x, const std::optional<Dims>& axes, bool keepdim,
         std::optional<DType> dtype) {
        if (kind == "mean") return mean(x, axes, keepdim, dtype);
        return reduce(Reduction(choice("reduce", kind, {"sum", "prod", "max", "min", "argmax", "argmin", "norm"})), x,
                      axes, keepdim, dtype);
      },
      "kind"_a, "x"_a, "axes"_a, "keepdim"_a, "dtype"_a = py::none());
  m.def("scan", [](std::string_view kind, const Tensor& x, std::optional<i64> axis) {
    return scan(Scan(choice("scan", kind, {"sum", "prod", "logsumexp"})), x, axis)[0];
  });
  m.def("scan_extremes", [](const Tensor& x, std::optional<i64> axis, bool largest) {
    return tensors_of(scan(largest ? Scan::Max : Scan::Min, x, axis));
  });
  m.def("sort", [](std::string_view call, const Tensor& x, i64 axis, std::optional<i64> count, bool descending) {
    return tensors_of(sort(std::string(call), x, axis, count, descending, true));
  });
  m.def("argsort", [](std::string_view call, const Tensor& x, i64 axis, bool descending) {
    return sort(std::string(call), x, axis, {}, descending, false)[1];
  });
  m.def("search", search);
  m.def("nonzero", nonzero);
  m.def("matmul", matmul, "x"_a, "y"_a, "transpose_x"_a = false, "transpose_y"_a = false);
  m.def("linear",
        [](const Tensor& x, const Tensor& weight, const MaybeTensor& bias) { return linear(x, weight, bias); });
  m.def("softmax", softmax, "x"_a, "axis"_a, "log"_a);
  m.def(
      "norm",
      [](const Tensor& x, int axes, const MaybeTensor& weight, const MaybeTensor& bias, double epsilon, bool centre) {
        return norm(x, axes, weight, bias, epsilon, centre);
      },
      "x"_a, "axes"_a, "weight"_a, "bias"_a, "epsilon"_a, "centre"_a);
  m.def("cross_entropy", [](const Tensor& logits, const Tensor& labels, i64 ignore, std::string_view reduction) {
    return cross_entropy(logits, labels, ignore,
                         LossReduction(choice("cross_entropy", reduction, {"none", "sum", "mean"})));
  });
  m.def("update", [](std::string_view rule, const List& weights, const List& grads, const std::vector<List>& states,
                     const std::optional<List>& mirrors, const MaybeTensor& grad_scale, const Numbers& numbers) {
    update(rule_named(rule), hyper_of(numbers), weights, grads, states, mirrors ? Inputs(*mirrors) : Inputs(),
           grad_scale);
  });
  m.def("renewable_update",
        [](std::string_view rule, const List& weights, const List& grads, const std::vector<List>& states,
           const std::optional<List>& mirrors, const MaybeTensor& grad_scale, const Numbers& numbers) {
          const auto hyper = std::make_shared<math::Hyper<double>>(hyper_of(numbers));
          renewable_update(rule_named(rule), hyper, weights, grads, states, mirrors ? Inputs(*mirrors) : Inputs(),
                           grad_scale);
          return py::cpp_function([hyper](const Numbers& fresh) { *hyper = hyper_of(fresh); });
        });
  m.def("updates_asked", [] { return update_counts().asked; });
  m.def("updates_made", [] { return update_counts().made; });
  m.def("sum_squares_each", [](const List& tensors) { return sum_squares_each(tensors); });
  m.def("sum_squares", [](const List& tensors) { return sum_squares(tensors); });
}

Autocast make_autocast(DType dtype, const std::vector<std::string>& low, const std::vector<std::string>& high,
                       bool rest_low) {
  if (!is_half(dtype)) fail(ValueError, "auto_cast: the dtype must be float16 or bfloat16, not ", dtype);
  Autocast rules{dtype, rest_low ? Precision::Low : Precision::Keep};
  for (const auto* names : {&low, &high}) {
    for (const std::string& name : *names) {
      const auto known = std::ranges::find(autocast_names(), name);
      if (known == autocast_names().end()) fail(ValueError, "auto_cast: there is no op named '", name, "'");
      rules.named[*known] = names == &low ? Precision::Low : Precision::High;
    }
  }
  return rules;
}

void bind_modes(Module& m) {
  m.def("is_grad_enabled", [] { return modes().grad; });
  m.def("set_grad_enabled", [](bool enabled) { return std::exchange(modes().grad, enabled); });
  m.def("set_shape_only", [](bool enabled) { return std::exchange(modes().shape_only, enabled); });
  py::class_<Autocast>(m, "Autocast").def(py::init(&make_autocast), "dtype"_a, "low"_a, "high"_a, "rest_low"_a);
  m.def("set_autocast", [](const py::object& rules) { return exchange_mode(modes().autocast, rules); });
  m.def("autocast_names", autocast_names);
}

void bind_segments(Module& m) {
  py::class_<Segment>(m, "Segment").def(py::init([](int index, bool runs, bool held, const py::object& cross) {
    return Segment{index, runs, held, callback<const Tensor&>(cross)};
  }));
  m.def("set_segment", [](const py::object& segment) { return exchange_mode(modes().segment, segment); });
  m.def("segment_of", segment_of);
  m.def("place", [](const Tensor& x, int segment) { x->segment = segment; });
  m.def("rebind", rebind);
}

}  // namespace

void bind_ops(Module& module) {
  bind_creation(module);
  bind_views(module);
  bind_math(module);
  bind_modes(module);
  bind_segments(module);
}

}  // namespace pd::python
