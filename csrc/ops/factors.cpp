#include "ops/factors.h"

#include "ops/layout.h"

namespace pd {
namespace {

struct Factorize : Primitive<Factorize> {
  const char *call, *reason;
  Factoring kind;
  std::vector<Blank> blanks;

  Factorize(const char* call, const char* reason, Factoring kind, std::vector<Blank> blanks)
      : call(call), reason(reason), kind(kind), blanks(std::move(blanks)) {}
  const char* name() const override { return call; }
  Form form() const override { return {.checks_values = true}; }

  Tensors infer(Inputs in) override {
    Backend& backend = common_backend(call, in);
    Tensors out;
    for (const auto& [shape, dtype] : blanks) out.push_back(unfilled(shape, dtype, backend));
    return out;
  }

  void run(Arrays in, Arrays out) const override {
    const Array a = dense(*in[0]), b = in.size() > 1 ? dense(*in[1], a.dtype) : Array();
    const Array* const given[] = {&a, &b};
    const Factored result = FactorKernels::on_cpu().factorize(kind, Arrays(given, in.size()), out);
    if (result == Factored::NotFinite) fail(ValueError, "the input holds NaN or infinity; find them with isfinite()");
    if (result == Factored::Failed) fail(ValueError, "for the input of shape ", a.shape, ", ", reason);
  }
};

}  // namespace

Tensors factorize(const char* call, Factoring kind, Inputs inputs, std::vector<Blank> blanks, const char* reason) {
  const Scoped untaped(modes().grad, false);
  Factorize op(call, reason, kind, std::move(blanks));
  return apply_all(op, inputs);
}

}  // namespace pd
