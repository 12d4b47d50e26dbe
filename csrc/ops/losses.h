// Dropout, and the parts that losses are made of. Each is defined in the file that its heading names.
#pragma once

#include "core/losses.h"
#include "ops/ops.h"

namespace pd {

// dropout.cpp

// x * scale, or 0 with probability p. `key` is two uniform float64 numbers, which settle the mask.
Tensor dropout(const Tensor& x, const Tensor& key, double p, double scale);

// cross_entropy.cpp

// Each sample's cross-entropy, in the compute dtype, for classes that lie along `axis`. The labels lack that axis.
Tensor class_losses(const Tensor& logits, const Tensor& labels, i64 axis, i64 ignore);
// As cross_entropy(), for log-probabilities whose classes lie along axis 1.
Tensor nll_loss(const Tensor& logs, const Tensor& labels, i64 ignore, LossReduction reduction);

// alignment.cpp

// The log-softmax of some classes of each row, in the compute dtype. `classes` broadcasts to [rows..., count], and
// `live` to [rows...]; a row that is not live gives zeros, whatever it holds.
Tensor log_softmax_at(const Tensor& logits, const Tensor& classes, const Tensor& live);
// Each sample's negative log-likelihood over all alignments; see math/lattices.h. The gradient of RNN-T's label scores
// is multiplied by `label_weight`.
Tensor alignment_losses(math::Alignment kind, const Tensor& scores, const Tensor& labels, const Tensor& frame_counts,
                        const Tensor& label_counts, double label_weight);

// viterbi.cpp

// Each sample's best score, and its tags as [samples, width]; see math/viterbi.h. They have no gradient.
Tensors viterbi(const Tensor& potentials, const Tensor& moves, const Tensor& lengths, i64 width, bool has_ends);

}  // namespace pd
