// The inner loops of dropout and of the losses.
#pragma once

#include "math/dropout.h"
#include "math/lattices.h"
#include "math/viterbi.h"

namespace pd::cpu {

inline constexpr i64 kDropoutTile = 2048;
// Columns come in multiples of the first, up to the second.
inline constexpr i64 kColumnRun = 16, kColumnTile = 512;

template <class T>
struct LossLoopsOf {
  // Up to a tile of elements, from a position that starts a block.
  void (*dropout)(const math::DropoutMask& mask, i64 position, i64 n, T scale, const T* x, T* out);
  // For each column of x [classes, n]: its largest element, and the log-sum-exp of the differences from that.
  void (*column_totals)(const T* x, i64 classes, i64 n, T* peaks, T* log_totals);
  // x = exp(x - shift) * scale, by column. A scale of 0 gives 0.
  void (*column_exp)(T* x, i64 classes, i64 n, const T* shifts, const T* scales);
  // Softmax or its logarithm down each column, in place; and the same from the result's gradient to that of x.
  void (*column_softmax)(bool log, T* x, i64 classes, i64 n);
  void (*column_softmax_grad)(bool log, const T* y, i64 classes, i64 n, T* grad);
  void (*align)(math::Alignment kind, const math::Alignments& batch, i64 sample, T* scratch);
  void (*viterbi)(const math::Taggings& batch, i64 sample, T* scratch);
};

struct LossLoops : LossLoopsOf<float>, LossLoopsOf<double> {};

}  // namespace pd::cpu
