// Kernels for images work on [batch, positions..., channels]. A result that users see as [batch, channels,
// positions...] keeps that order in memory, so that a network never transposes between its layers.
#pragma once

#include "ops/order.h"

namespace pd {

// Where the caller of an op has its channels: on axis 1, or on the last.
struct Channels {
  bool first;

  // The caller's shape, or a view of the caller's array, with the channels last. Null stays null.
  Dims last(const Dims& shape) const;
  Array last(const Array& x) const;
  // An output for the caller, from its shape with the channels last. last() of it is contiguous.
  Tensor unfilled(const Dims& shape, DType dtype, Backend& backend) const;
};
inline constexpr Channels kChannelsFirst{true};

// Whether an array of [batch, channels, positions...] is dense with its channels last, and not row-major as well.
bool lies_channels_last(const Array& x);

// Copies between [batch, channels, positions...], reordered, and [batch, positions..., channels].
Tensor channels_to_last(const Tensor& x);
Tensor channels_to_first(const Tensor& x);

}  // namespace pd
