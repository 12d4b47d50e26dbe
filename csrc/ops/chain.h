// The ops that elementwise work is rewritten into, and the forms of the ops that it comes from.
#pragma once

#include "core/chain.h"
#include "ops/forms.h"

namespace pd {

// A sum or a mean. The output is contiguous.
struct SumForm {
  static constexpr char kKind[] = "sum";
  u32 axes;  // A bit for each that is summed.
  u32 average;
};

// Any other reduction.
inline constexpr char kFoldKind[] = "fold";

// Copies between one array and its pieces, which follow each other along an axis. The pieces are the inputs if they are
// joined, and otherwise the outputs.
struct PiecesForm {
  static constexpr char kKind[] = "pieces";
  u8 axis;
  bool joins;
  bool lack_axis;  // Each piece is one position of it.
};

// An op that does what a MapForm or a copy's form says, on any arrays that do not clash.
std::shared_ptr<const Op> elementwise_op(const Form& form);

std::shared_ptr<const Op> chain_op(std::string name, Chain chain, Backend& backend);

}  // namespace pd
