// The op behind every row of math/elementwise.def.
#include "ops/forms.h"
#include "ops/layout.h"
#include "ops/ops.h"
#include "ops/tape.h"

namespace pd {
namespace {

// The table's gradients, read as ops on tensors.
namespace twin {

using T = double;
struct Value : Operand {
  using Operand::Operand;
};

#define ROW(name, ...)                      \
  template <class... Operands>              \
  Value name(const Operands&... operands) { \
    return each(Row::name, operands...);    \
  }
#include "math/elementwise.def"
#undef ROW

Value select(const Value& condition, const Value& a, const Value& b) { return where(condition, a, b); }
Value is_inf(const Value& x) { return isinf(x); }
Value operator-(const Value& x) { return neg(x); }
#define OPERATOR(symbol, name) \
  [[maybe_unused]] Value operator symbol(const Value& x, const Value& y) { return name(x, y); }
OPERATOR(+, add)
OPERATOR(-, subtract)
OPERATOR(*, multiply)
OPERATOR(/, divide)
OPERATOR(==, equal)
OPERATOR(!=, not_equal)
OPERATOR(<, less_than)
OPERATOR(<=, less_equal)
OPERATOR(>, greater_than)
OPERATOR(>=, greater_equal)
OPERATOR(&&, logical_and)
OPERATOR(||, logical_or)
#undef OPERATOR
Value softplus_tail(const Value& x) { return log1p(exp(-abs(x))); }
Value normal_cdf(const Value& x) { return T(0.5) * (T(1) + erf(x * T(0.7071067811865476))); }

Value gradient(Row row, int input, const Value& x, const Value& y, const Value& z, const Value& out, const Value& g) {
  switch (row) {
#define NONE Value(Tensor())
#define ROW(name, inputs, kind, face, summary, f, dx, dy, dz) \
  case Row::name:                                             \
    return input == 0 ? dx : (input == 1 ? dy : dz);
#include "math/elementwise.def"
#undef ROW
#undef NONE
  }
  __builtin_unreachable();
}

}  // namespace twin

int category(DType dtype) { return (dtype != DType::Bool) + is_inexact(dtype) + is_complex(dtype); }

// Tensors with axes settle the dtype. A 0-d tensor, and after it a Python number, counts only if it is of a higher
// category: bool, integer, float, complex.
DType promoted(Inputs inputs, bool keep_wide) {
  std::optional<DType> ranks[3];
  for (const Tensor& x : inputs) {
    std::optional<DType>& rank = ranks[x->weak ? 2 : x->ndim() == 0];
    DType dtype = x->dtype;
    if (x->weak && !keep_wide && is_inexact(dtype)) dtype = is_complex(dtype) ? DType::Complex64 : DType::Float32;
    if (x->weak && is_integer(dtype)) dtype = DType::Int64;
    rank = rank ? promote(*rank, dtype) : dtype;
  }
  std::optional<DType> result;
  for (const std::optional<DType>& rank : ranks) {
    if (rank && (!result || category(*rank) > category(*result))) result = result ? promote(*result, *rank) : *rank;
  }
  return *result;
}

// One part of a row, with the result's shape and dtype already known.
struct MapPart : Primitive<MapPart> {
  MapFunction function;
  DType compute, dtype;
  const Array* like;  // Only for infer().

  const char* name() const override { return function.info().name; }
  Form form() const override { return form_of(MapForm{function, compute}); }
  Tensors infer(Inputs in) override { return one(unfilled_along(in, like->shape, dtype, like->backend())); }
  void run(Arrays in, Arrays out) const override { out[0]->backend().map(function, compute, in, *out[0]); }
};

struct Map : Primitive<Map> {
  Row row;
  std::optional<DType> wanted;
  DType compute;

  Map(Row row, std::optional<DType> wanted = {}) : row(row), wanted(wanted) {}
  const RowInfo& info() const { return kRows[int(row)]; }
  const char* name() const override { return info().name; }
  bool follows_autocast() const override { return !gives_bool(info().kind); }
  Form form() const override { return form_of(MapForm{{row}, compute}); }

  Tensors infer(Inputs in) override {
    const Kind kind = info().kind;
    const bool all_weak = std::ranges::all_of(in, [](const Tensor& x) { return x->weak; });
    DType dtype = promoted(kind == Kind::Choice ? in.subspan(1) : in, all_weak);
    if ((kind == Kind::Inexact || kind == Kind::Floats) && !is_inexact(dtype))
      dtype = all_weak ? DType::Float64 : DType::Float32;
    compute = compute_dtype(dtype);
    if (!computes_in(kind, compute)) fail(TypeError, name(), ": it is not defined for ", dtype);

    const Dims* shape = &in[0]->shape;
    Dims common;
    Backend* backend = nullptr;
    for (const Tensor& x : in) {
      if (x->ndim() > 0 && x->shape != *shape) shape = &(common = broadcast_shapes(name(), *shape, x->shape));
      if (x->weak && x->dtype == DType::Int64 && compute == DType::Int32) compute = DType::Int64;
      // A 0-d CPU tensor goes with any device.
      if (x->ndim() == 0 && !x->backend().is_gpu()) continue;
      if (backend && backend != &x->backend()) common_backend(name(), in);
      backend = &x->backend();
    }
    Tensor out = unfilled_along(in, *shape, wanted.value_or(gives_bool(kind) ? DType::Bool : dtype),
                                backend ? *backend : cpu_backend());
    out->weak = all_weak;
    return one(std::move(out));
  }

  void run(Arrays in, Arrays out) const override {
    if (out[0]->numel() == 0) return;
    SmallVector<Array, 3> copies;
    const Array* safe[3];
    for (int i = 0; i < std::ssize(in); ++i) {
      safe[i] = in[i];
      if (!clashes(*in[i], *out[0])) continue;
      safe[i] = &copies.push_back(Array::empty(in[i]->shape, in[i]->dtype, in[i]->backend()));
      copy_array(*in[i], *safe[i]);
    }
    out[0]->backend().map({row}, compute, Arrays(safe, in.size()), *out[0]);
  }

  unsigned saves(unsigned needs) const override {
    unsigned reads = 0;
    for (int i = 0; i < info().inputs; ++i) reads |= needs >> i & 1 ? info().parts[1 + i].reads : 0;
    return (reads & 7) | (reads >> kOutOperand & 1 ? output_bit(0) : 0);
  }

  void grad(Backward& b) const override {
    const Tensor& g = b.grads[0];
    for (int i = 0; i < info().inputs; ++i) {
      const MapFunction function{row, u8(1 + i)};
      const Formula& formula = function.formula();
      if (!b.needs[i] || !formula.exists()) continue;
      if (formula.source == "g") {
        b.results[i] = g;
        continue;
      }
      const auto operand = [&](int k) {
        return formula.reads >> k & 1 ? (k == kGradOperand ? g : (k == kOutOperand ? b.output(0) : b.input(k)))
                                      : Tensor();
      };
      if (b.taped() || is_complex(compute)) {
        // For a holomorphic f, the gradient is g * conj(f'), and the formula is g * f'.
        const auto exact = [&](int k) {  // Left alone, a step that reads only numbers would be done in float32.
          const Tensor x = operand(k);
          return x && compute == DType::Float64 && (x->weak || x->dtype == DType::Float32) ? cast(x, compute) : x;
        };
        b.results[i] = conj(twin::gradient(row, i, exact(0), exact(1), exact(2), operand(3), conj(g)));
        continue;
      }
      SmallVector<Tensor, kOperandCount> operands;
      for (unsigned bits = formula.reads; bits; bits &= bits - 1) operands.push_back(operand(__builtin_ctz(bits)));
      MapPart part;
      part.function = function;
      part.compute = compute;
      part.dtype = b.target(i).shape == g->shape ? b.target(i).dtype : g->dtype;
      part.like = g.get();
      b.results[i] = std::move(apply_all(part, operands)[0]);
    }
  }
};

}  // namespace

Tensor map(Row row, Inputs inputs, std::optional<DType> dtype) {
  Map op(row, dtype);
  // A 16-bit tensor made from 0.1 must equal 0.1, so the number is rounded as the tensor's values were.
  if (gives_bool(op.info().kind) && inputs.size() == 2 && inputs[0]->weak != inputs[1]->weak) {
    const int number = inputs[1]->weak;
    if (is_half(inputs[!number]->dtype) && is_float(inputs[number]->dtype)) {
      Tensor rounded[] = {inputs[0], inputs[1]};
      rounded[number] = cast(inputs[number], inputs[!number]->dtype);
      return std::move(apply_all(op, rounded)[0]);
    }
  }
  return std::move(apply_all(op, inputs)[0]);
}

void map_into(Row row, Inputs inputs, const Tensor& target) {
  Map op(row);
  const Scoped exact(modes().autocast, nullptr);
  const Tensor result = std::move(op.infer(inputs)[0]);
  if (result->shape != target->shape) {
    fail(ValueError, op.name(), ": a result of shape ", result->shape, " cannot be written in place to shape ",
         target->shape);
  }
  if (category(result->dtype) > category(target->dtype)) {
    fail(TypeError, op.name(), ": a ", result->dtype, " result cannot be written in place to a ", target->dtype,
         " tensor");
  }
  if (!check_target(op.name(), target, inputs) && &result->backend() == &target->backend()) {
    return write(op, inputs, Inputs(&target, 1));
  }
  // The gradient must see the inputs as they are now.
  unsigned needs = 0;
  for (int i = 0; i < std::ssize(inputs); ++i) needs |= unsigned(needs_grad(inputs[i])) << i;
  Tensors kept;
  for (const Tensor& x : inputs) {
    kept.push_back(op.saves(needs) >> kept.size() & 1 && x->storage == target->storage ? clone(x) : x);
  }
  assign(target, map(row, kept), op.name());
}

}  // namespace pd
