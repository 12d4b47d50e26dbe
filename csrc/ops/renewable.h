// An optimizer's update whose numbers can be replaced between the runs of one recording.
#pragma once

#include "ops/op.h"

namespace pd {

void renewable_update(math::Rule rule, std::shared_ptr<const math::Hyper<double>> hyper, Inputs weights, Inputs grads,
                      std::span<const std::vector<Tensor>> states, Inputs mirrors, const Tensor& grad_scale);

// This thread's update ops. After a graph has failed, the two tell which of its updates it did not get to.
struct UpdateCounts {
  i64 asked = 0, made = 0;
};
UpdateCounts& update_counts();

}  // namespace pd
