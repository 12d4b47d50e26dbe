// A result need not lie in row-major order. Images keep their channels last (ops/channels.h), and elementwise work on a
// transposed view keeps the view's order, so that nothing is transposed until an op needs it. Such a result is
// *reordered*.
//
// Users cannot tell. A reordered tensor has no views: before one is taken, or its memory is shown, the tensor moves to
// row-major storage.
#pragma once

#include "ops/op.h"

namespace pd {

// An output whose axes lie in memory in the order that `strides` gives them.
Tensor unfilled_by(const Dims& strides, const Dims& shape, DType dtype, Backend& backend);
// An output that is reordered if one of `inputs` with as many axes is.
Tensor unfilled_as(Inputs inputs, const Dims& shape, DType dtype, Backend& backend);
// The same for elementwise work, which also follows transposed views, unless a whole input is row-major.
Tensor unfilled_along(Inputs inputs, const Dims& shape, DType dtype, Backend& backend);
// Moves a reordered tensor to row-major storage, wherever it is referred to. Its history stays.
void restore_order(const Tensor& x);

}  // namespace pd
