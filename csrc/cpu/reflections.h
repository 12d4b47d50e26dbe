// QR of a large real matrix. LAPACK's own gives up on blocks for the last 128 columns, and uses one thread. Here it
// factorizes only narrow panels, whose reflections reach the other columns as matrix products on the pool.
#pragma once

#include "cpu/block.h"

namespace pd::cpu {

inline constexpr i64 kPanelColumns = 32;

// Leaves R in the upper triangle of `a`, which is [m, n], and writes the first `columns` of Q to `q`. Both are stored
// by columns, in float32 or float64.
void qr_by_panels(const Block& a, i64 m, i64 n, const Block& q, i64 columns);

}  // namespace pd::cpu
