#include "core/losses.h"

#include "cuda/backend.h"
#include "cuda/kernels/loss_params.h"
#include "cuda/row_walk.h"

namespace pd::cuda {
namespace {

class CudaLosses final : public Losses {
 public:
  void dropout(const Array& x, const Array& key, double p, double scale, const Array& out) override {
    device(x).launch({"losses.cuh", "Dropout", x.dtype, alignment(16, x.data(), out.data()) == 16},
                     {ceil_div(x.numel(), kThreads * math::kDropoutRun)},
                     DropoutParams{x.data(), key.data<double>(), out.data(), x.numel(), p, scale});
  }

  void column_entropy(const Array& logits, const Array& labels, i64 ignore, const Array& loss,
                      const Array& lse) override {
    launch_columns({.loss = loss.data()}, logits, labels, ignore, lse);
  }

  void column_entropy_grad(const Array& grad, const Array& logits, const Array& labels, i64 ignore, const Array& lse,
                           const Array& out) override {
    ColumnEntropyParams p{.grad = grad.data(), .out = out.data(), .grad_step = grad.strides[0]};
    std::ranges::copy(out.strides, p.out_steps);
    launch_columns(p, logits, labels, ignore, lse);
  }

  void label_losses(const Array& logs, const Array& labels, i64 ignore, const Array& loss) override {
    const ColumnEntropyParams p = on_columns({.loss = loss.data()}, logs, labels, ignore);
    device(logs).launch({"losses.cuh", "LabelLosses", logs.dtype}, {ceil_div(p.samples, kThreads)}, p);
  }

  void entropy_with_grad(const Array& logits, const Array& labels, i64 ignore, const Array& grad, const Array& loss,
                         const Array& lse) override {
    const CrossEntropyParams p{logits.data(), labels.data(),   grad.data(),     loss.data(), lse.data(),
                               logits.data(), logits.shape[0], logits.shape[1], ignore,      grad.strides[0]};
    const auto [pack, group] = plan_walk(logits, nullptr);
    // A row is read twice, so those in flight should fit the second-level cache. Two blocks to a multiprocessor have
    // enough loads under way to keep memory busy.
    constexpr i64 kCachedBytes = 24 << 20;
    const i64 rows_a_block = kThreads / group, block_bytes = rows_a_block * p.classes * item_size(logits.dtype);
    const i64 most = std::max<i64>(kCachedBytes / block_bytes, 2 * device(logits).multiprocessors());
    device(logits).launch({"cross_entropy.cuh", "CrossEntropyWithGrad", logits.dtype, labels.dtype, pack, group},
                          {std::min(ceil_div(p.rows, rows_a_block), most)}, p);
  }

  void pick(const ClassPicks& picks, const Array& out) override { launch_picks(picks, {}, out); }
  void pick_grad(const ClassPicks& picks, const Array& grad, const Array& out) override {
    launch_picks(picks, grad, out);
  }

  void align(math::Alignment kind, const math::Alignments& batch, const Array& loss) override {
    const Array scratch = Array::empty({loss.numel(), batch.scratch_size(kind)}, loss.dtype, loss.backend());
    device(loss).launch({"losses.cuh", "Align", loss.dtype, kind == math::Alignment::Ctc}, {loss.numel()},
                        AlignParams{batch, scratch.data()});
  }

  void viterbi(const math::Taggings& batch, const Array& scores) override {
    const Array scratch = Array::empty({scores.numel(), batch.width, batch.tags}, scores.dtype, scores.backend());
    device(scores).launch({"losses.cuh", "Viterbi", scores.dtype}, {scores.numel()},
                          ViterbiParams{batch, scratch.data()});
  }

 private:
  static Device& device(const Array& x) { return static_cast<CudaBackend&>(x.backend()).device(); }

  static ColumnEntropyParams on_columns(ColumnEntropyParams p, const Array& logits, const Array& labels, i64 ignore) {
    p.logits = logits.data(), p.labels = labels.data<i64>();
    p.samples = labels.numel(), p.inner = logits.shape[1], p.classes = logits.shape[2], p.ignore = ignore;
    std::ranges::copy(logits.strides, p.steps);
    return p;
  }

  void launch_columns(ColumnEntropyParams p, const Array& logits, const Array& labels, i64 ignore, const Array& lse) {
    p = on_columns(p, logits, labels, ignore);
    p.lse = lse.data();
    device(logits).launch({"losses.cuh", "ColumnEntropy", logits.dtype, p.out != nullptr},
                          {ceil_div(p.samples, kThreads)}, p);
  }

  void launch_picks(const ClassPicks& picks, const Array& grad, const Array& out) {
    const Array &logits = picks.logits, &classes = picks.classes;
    const PickParams p{logits.data(),    address(grad),    classes.data<i64>(), picks.live.data<bool>(),
                       picks.lse.data(), out.data(),       picks.live.numel(),  logits.shape[1],
                       logits.shape[2],  classes.shape[2], classes.strides[0],  classes.strides[1]};
    const auto [pack, group] = plan_walk(logits, grad ? p.out : nullptr);
    device(logits).launch({"losses.cuh", "Pick", logits.dtype, pack, group, bool(grad)},
                          {ceil_div(p.rows, kThreads / group)}, p);
  }
};

}  // namespace
}  // namespace pd::cuda

pd::Losses& pd::Losses::on_gpu(Backend&) {
  static cuda::CudaLosses kernels;
  return kernels;
}
