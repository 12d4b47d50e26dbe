#include "ops/losses.h"

#include "python/bindings.h"

namespace pd::python {

void bind_losses(Module& m) {
  m.def("dropout", dropout);
  m.def("viterbi", [](const Tensor& potentials, const Tensor& moves, const Tensor& lengths, i64 width, bool has_ends) {
    return tensors_of(viterbi(potentials, moves, lengths, width, has_ends));
  });
  m.def("class_losses", class_losses);
  m.def("nll_loss", [](const Tensor& logs, const Tensor& labels, i64 ignore, std::string_view reduction) {
    return nll_loss(logs, labels, ignore, LossReduction(choice("nll_loss", reduction, {"none", "sum", "mean"})));
  });
  m.def("log_softmax_at", log_softmax_at);
  m.def("alignment_losses", [](std::string_view kind, const Tensor& scores, const Tensor& labels, const Tensor& frames,
                               const Tensor& counts, double label_weight) {
    return alignment_losses(math::Alignment(choice("alignment_losses", kind, {"ctc", "rnnt"})), scores, labels, frames,
                            counts, label_weight);
  });
}

}  // namespace pd::python
