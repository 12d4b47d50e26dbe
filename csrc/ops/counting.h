// The kernels of core/counting.h as ops, for tensors on the CPU. paddle_dist/_core.pyi describes the arguments.
#pragma once

#include "core/counting.h"
#include "ops/ops.h"

namespace pd {

// `count` values along `axis`, which is not empty, and their indices. A count of 0 is one, without that axis.
Tensors pick_ranked(const char* call, const Tensor& x, int axis, Ranking ranking, i64 count);
Tensor tally(const Tensor& x, i64 count, std::optional<Binning> binning);

}  // namespace pd
