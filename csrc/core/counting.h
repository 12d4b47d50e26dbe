// Kernels that count, where a GPU sorts or scatters. Only the CPU has them.
#pragma once

#include "core/backend.h"

namespace pd {

// Which elements of a line are wanted, by their rank in the order of math/order.h, where ties keep theirs.
struct Ranking {
  enum Kind : u8 {
    Given,        // Number `rank`, counted from 0.
    Middle,       // The lower middle one and, if two are wanted, the upper. A line with a NaN gives its first NaN.
    MiddleOfRest  // The same among those that are not NaN, if there are any.
  } kind;
  i64 rank;
};

// Equal bins from `low` to `high`, of which the last includes its upper edge. Values are placed in `dtype`, which is
// float32 or float64.
struct Binning {
  double low, high;
  DType dtype;
};

struct CountingKernels {
  // From the rows of `x`, which is not complex, to [rows, 1 or 2] of its values and of their int64 indices.
  virtual void pick_ranked(const Array& x, Ranking ranking, const Array& values, const Array& indices) = 0;
  // How often each position of the int64 `out` occurs among the int64 `bins`. Other numbers count for nothing.
  virtual void tally(const Array& bins, const Array& out) = 0;
  // The same for the bins in which real values fall.
  virtual void histogram(const Array& x, const Binning& binning, const Array& out) = 0;
  // The elements of `x` at which a bool array of its shape is true.
  virtual Array masked(const Array& x, const Array& mask) = 0;

  static CountingKernels& on_cpu();

 protected:
  ~CountingKernels() = default;
};

}  // namespace pd
