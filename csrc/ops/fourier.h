// Fourier transforms so short that a product with their matrix is quicker than a call to a library. For the CPU.
#pragma once

#include "ops/ops.h"

namespace pd {

enum class Fourier : u8 { Forward, Inverse, FromReal, ToReal };

// The transform of length `n` along `axis`, times `scale`. That axis has n elements, or n / 2 + 1 for ToReal; `x` is
// float32, float64 or complex, as the kind allows.
Tensor short_fourier(const char* call, Fourier kind, const Tensor& x, int axis, i64 n, double scale);

}  // namespace pd
