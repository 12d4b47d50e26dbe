// The kernels of dropout and of the losses. "Wide" is the compute dtype of the logits.
#pragma once

#include "core/family.h"
#include "math/lattices.h"
#include "math/viterbi.h"

namespace pd {

// Some classes of each row of logits.
struct ClassPicks {
  Array logits;   // [outer, inner, classes].
  Array classes;  // int64 [outer, inner, count]. Its first two strides may be anything.
  Array live;     // bool [outer * inner]. A row that is not is never read, and gives zeros.
  Array lse;      // Wide [outer * inner].
};

struct Losses {
  // x * scale where math/dropout.h keeps the element, and elsewhere 0. `key` is float64 [2].
  virtual void dropout(const Array& x, const Array& key, double p, double scale, const Array& out) = 0;

  // As Backend::cross_entropy and its gradient, but working across the samples. `logits` and `out` are [outer, inner,
  // classes] with any strides, and the labels int64.
  virtual void column_entropy(const Array& logits, const Array& labels, i64 ignore, const Array& loss,
                              const Array& lse) = 0;
  virtual void column_entropy_grad(const Array& grad, const Array& logits, const Array& labels, i64 ignore,
                                   const Array& lse, const Array& out) = 0;

  // Minus each sample's element at its label, wide, or 0 if that is ignored. `logs` is as those logits are.
  virtual void label_losses(const Array& logs, const Array& labels, i64 ignore, const Array& loss) = 0;

  // Backend::cross_entropy and its gradient at once. The gradient takes the place of the logits.
  virtual void entropy_with_grad(const Array& logits, const Array& labels, i64 ignore, const Array& grad,
                                 const Array& loss, const Array& lse) = 0;

  // The log-softmax of the picked classes, wide, and each row's lse.
  virtual void pick(const ClassPicks& picks, const Array& out) = 0;
  virtual void pick_grad(const ClassPicks& picks, const Array& grad, const Array& out) = 0;

  // `loss` is the batch's, [samples], of float32 or float64 as the scores are.
  virtual void align(math::Alignment kind, const math::Alignments& batch, const Array& loss) = 0;
  // `scores` is the batch's too.
  virtual void viterbi(const math::Taggings& batch, const Array& scores) = 0;

  static Losses& on_cpu();
  static Losses& on_gpu(Backend& backend);
};

// As Backend::softmax and its gradient, but working across the samples, as a CPU does best where those are neighbours
// or the rows are short. Arrays are [outer, inner, classes], with any strides.
struct ColumnSoftmax {
  virtual void forward(bool log, const Array& x, const Array& out) = 0;
  virtual void backward(bool log, const Array& grad, const Array& y, const Array& out) = 0;

  static ColumnSoftmax& on_cpu();
};

}  // namespace pd
