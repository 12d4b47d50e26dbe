// The kernels of core/factors.h as an op. Python gives it its shape rules and its gradients.
#pragma once

#include "core/factors.h"
#include "ops/ops.h"

namespace pd {

// The shape and dtype of a result.
using Blank = std::pair<Dims, DType>;

// `reason` says what it means if the kernel fails. The results have no history.
Tensors factorize(const char* call, Factoring kind, Inputs inputs, std::vector<Blank> blanks, const char* reason);

}  // namespace pd
