// Factorizations of stacks of matrices. Only the CPU has them here: a GPU's are library ops.
#pragma once

#include "core/backend.h"

namespace pd {

// Each with its inputs and outputs. Those in brackets may be left out, and the shapes of Q, U and Vh say how many
// vectors are wanted.
enum class Factoring : u8 {
  Cholesky,   // A, whose lower triangle is read, to L.
  QR,         // A to [Q], R.
  SVD,        // A to [U], S, [Vh].
  Eigh,       // A, whose lower triangle is read, to the values and [the vectors].
  Solve,      // A, [B] to X. Without B, that is the inverse.
  Det,        // A to the determinant, or to its sign and the logarithm of its magnitude.
  Cofactors,  // A, which is real and has at most kLaneRows rows, to the determinant's gradient.
  LU,         // A to the packed factors, and the int32 pivots counted from 1.
  // A, of which one triangle is read, and B to X. A unit diagonal is not read, and a zero on it gives infinities.
  Lower,
  Upper,
  UnitLower,
  UnitUpper,
};

constexpr bool is_triangular(Factoring kind) { return kind >= Factoring::Lower; }
constexpr bool is_upper(Factoring kind) { return kind == Factoring::Upper || kind == Factoring::UnitUpper; }
constexpr bool is_unit(Factoring kind) { return kind >= Factoring::UnitLower; }

// Real matrices up to this size are eliminated several at a time, each in one lane of the vectors.
inline constexpr int kLaneRows = 16;

enum class Factored : u8 { Done, NotFinite, Failed };

struct FactorKernels {
  // Inputs have one batch shape, and one dtype of float32, float64 and the complex ones. The first is not empty.
  virtual Factored factorize(Factoring kind, Arrays inputs, Arrays outputs) = 0;

  static FactorKernels& on_cpu();

 protected:
  ~FactorKernels() = default;
};

}  // namespace pd
