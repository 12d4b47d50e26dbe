// The inner loops of core/factors.h for real matrices of at most kLaneRows rows; see family_loops.h.
#pragma once

#include "core/factors.h"

namespace pd::cpu {

// Contiguous stacks: A of [n, n], and B and the result of [n, m], where m is at most kLaneRows too.
struct Eliminations {
  i64 count;
  int n, m;
  const void *a, *b;  // A null B is the identity.
  void* out;
  bool upper = false, unit = false;  // For substitute.
};

// Each is by whether the type is double rather than float. They compute in double, and return whether all went well.
struct EliminationLoops {
  using Loop = bool (*)(const Eliminations&);
  Loop cholesky[2], solve[2], substitute[2], cofactors[2];
  Loop pivots[2];  // For each matrix, n doubles whose product is its determinant.
};

}  // namespace pd::cpu
