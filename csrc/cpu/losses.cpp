#include "core/losses.h"

#include "cpu/block.h"
#include "cpu/family_loops.h"
#include "cpu/loss_loops.h"
#include "cpu/pool.h"

namespace pd::cpu {

PD_FAMILY_LOOPS(LossLoops, all_loss_loops, install_losses)

namespace {

template <class T>
const LossLoopsOf<T>& loss_loops() {
  return all_loss_loops();
}

i64 checked_class(i64 label, i64 classes) {
  if (label < 0 || label >= classes) report_fault(Fault::LabelOutOfRange, label, classes);
  return label;
}

// Neighbouring samples of [outer, inner, classes], copied to `values` as [classes, pitch].
template <class T>
struct Columns {
  i64 outer, inner, first, n, pitch;  // `first` counts all samples.
  T* values;

  Block in(const Array& x) const {
    const i64 offset = outer * x.strides[0] + inner * x.strides[1];
    return {x.data<char>() + offset * item_size(x.dtype), x.dtype, x.strides[2], x.strides[1]};
  }
  Block packed() const { return {values, pitch, 1}; }
  void load(const Array& x) const {
    if (n < pitch) std::fill_n(values, x.shape[2] * pitch, T(0));
    copy_block(in(x), packed(), x.shape[2], n);
  }
};

template <class T, class F>
void for_columns(const Array& logits, const F& f) {
  const i64 inner = logits.shape[1], classes = logits.shape[2];
  // Long runs suit memory where samples are neighbours. An odd number of vectors spreads a column over the cache.
  const i64 room = logits.strides[1] == 1 ? 32768 : 4096;
  const i64 width = (std::clamp<i64>(room / classes / kColumnRun, 1, kColumnTile / kColumnRun - 1) | 1) * kColumnRun;
  const i64 tiles = ceil_div(inner, width);
  for_ranges(logits.shape[0] * tiles, 2 * classes * std::min(width, inner), [&](i64 first, i64 last) {
    Workspace workspace;
    T* values = workspace.take<T>(classes * width);
    for (i64 tile = first; tile < last; ++tile) {
      const i64 outer = tile / tiles, at = tile % tiles * width, n = std::min(width, inner - at);
      const Columns<T> columns{outer, at, outer * inner + at, n, round_up(n, kColumnRun), values};
      columns.load(logits);
      f(columns);
    }
  });
}

// Calls f(row, its logits or null if it is not live, its picks, workspace).
template <class T, class F>
void for_picks(const ClassPicks& picks, const F& f) {
  const i64 inner = picks.logits.shape[1], n = picks.logits.shape[2];
  const Dims& steps = picks.classes.strides;
  for_ranges(picks.live.numel(), 2 * n + 64, [&](i64 first, i64 last) {
    Workspace workspace;
    const Staged<T> logits(picks.logits, workspace, n);
    T* spare = workspace.take<T>(n);
    for (i64 row = first; row < last; ++row) {
      f(row, picks.live.data<bool>()[row] ? logits.load(row * n, n) : nullptr,
        picks.classes.data<i64>() + row / inner * steps[0] + row % inner * steps[1], spare);
    }
  });
}

struct CpuLosses final : Losses {
  void dropout(const Array& x, const Array& key, double p, double scale, const Array& out) override {
    const math::DropoutMask mask(key.data<double>(), p);
    const i64 size = x.numel();
    visit_float(x.dtype, [&]<class T>(T) {
      for_ranges(ceil_div(size, kDropoutTile), 2 * kDropoutTile, [&](i64 first, i64 last) {
        Workspace workspace;
        const Staged<T> from(x, workspace, kDropoutTile), to(out, workspace, kDropoutTile);
        for (i64 at = first * kDropoutTile; at < last * kDropoutTile; at += kDropoutTile) {
          const i64 n = std::min(kDropoutTile, size - at);
          loss_loops<T>().dropout(mask, at, n, scale, from.load(at, n), to.target(at));
          to.store(at, n);
        }
      });
    });
  }

  void entropy_with_grad(const Array& logits, const Array& labels, i64 ignore, const Array& grad, const Array& loss,
                         const Array& lse) override {
    const i64 n = logits.shape[1];
    visit_float(logits.dtype, [&]<class T>(T) {
      for_ranges(logits.shape[0], 4 * n + 64, [&](i64 first, i64 last) {
        Workspace workspace;
        const Staged<T> rows(logits, workspace, n);
        for (i64 row = first; row < last; ++row) {
          T *x = rows.load(row * n, n), peak;
          const T log_total = float_loops<T>().log_sum_exp(x, n, &peak), scale = grad.data<T>()[row * grad.strides[0]];
          lse.data<T>()[row] = peak + log_total;
          if (const i64 label = index_at(labels, row); label != ignore) {
            loss.data<T>()[row] = peak - x[checked_class(label, n)] + log_total;
            float_loops<T>().scaled_exp(x, n, peak + log_total, scale, x);
            x[label] -= scale;
          } else {
            loss.data<T>()[row] = 0;
            std::fill_n(x, n, T(0));
          }
          rows.store(row * n, n);
        }
      });
    });
  }

  void column_entropy(const Array& logits, const Array& labels, i64 ignore, const Array& loss,
                      const Array& lse) override {
    const i64 classes = logits.shape[2];
    visit_float(logits.dtype, [&]<class T>(T) {
      for_columns<T>(logits, [&](const Columns<T>& tile) {
        alignas(64) T peaks[kColumnTile], log_totals[kColumnTile];
        loss_loops<T>().column_totals(tile.values, classes, tile.pitch, peaks, log_totals);
        const i64* label = labels.data<i64>() + tile.first;
        T *losses = loss.data<T>() + tile.first, *lses = lse.data<T>() + tile.first;
        for (i64 i = 0; i < tile.n; ++i) {
          const bool counts = label[i] != ignore;
          const T chosen = tile.values[checked_class(label[i] * counts, classes) * tile.pitch + i];
          const T choices[] = {0, peaks[i] - chosen + log_totals[i]};  // A branch would be hard to predict.
          losses[i] = choices[counts];
          lses[i] = peaks[i] + log_totals[i];
        }
      });
    });
  }

  void column_entropy_grad(const Array& grad, const Array& logits, const Array& labels, i64 ignore, const Array& lse,
                           const Array& out) override {
    const i64 classes = logits.shape[2], step = grad.strides[0];
    visit_float(logits.dtype, [&]<class T>(T) {
      for_columns<T>(logits, [&](const Columns<T>& tile) {
        alignas(64) T shifts[kColumnTile], scales[kColumnTile];
        const i64* label = labels.data<i64>() + tile.first;
        const T* grads = grad.data<T>() + tile.first * step;
        std::copy_n(lse.data<T>() + tile.first, tile.n, shifts);
        for (i64 i = 0; i < tile.n; ++i) {
          const T choices[] = {0, grads[i * step]};
          scales[i] = choices[label[i] != ignore];
        }
        for (i64 i = tile.n; i < tile.pitch; ++i) shifts[i] = scales[i] = 0;
        loss_loops<T>().column_exp(tile.values, classes, tile.pitch, shifts, scales);
        for (i64 i = 0; i < tile.n; ++i)
          tile.values[checked_class(label[i] * (label[i] != ignore), classes) * tile.pitch + i] -= scales[i];
        copy_block(tile.packed(), tile.in(out), classes, tile.n);
      });
    });
  }

  void label_losses(const Array& logs, const Array& labels, i64 ignore, const Array& loss) override {
    const i64 inner = logs.shape[1], classes = logs.shape[2];
    const auto gather = [&]<class Stored>(Stored) {
      using T = std::conditional_t<is_half_type<Stored>, float, Stored>;
      const Stored* x = logs.data<Stored>();
      const i64 *label = labels.data<i64>(), steps[] = {logs.strides[0], logs.strides[1], logs.strides[2]};
      T* out = loss.data<T>();
      for_ranges(labels.numel(), 2, [=](i64 first, i64 last) {
        for (i64 i = first, outer = first / inner, at = first % inner; i < last; ++i) {
          const Stored* sample = x + outer * steps[0] + at * steps[1];
          out[i] = label[i] == ignore ? 0 : -T(sample[checked_class(label[i], classes) * steps[2]]);
          if (++at == inner) at = 0, ++outer;
        }
      });
    };
    if (!is_half(logs.dtype)) return visit_float(logs.dtype, gather);
    logs.dtype == DType::BFloat16 ? gather(BFloat16()) : gather(Half());
  }

  void pick(const ClassPicks& picks, const Array& out) override {
    const i64 n = picks.logits.shape[2], count = picks.classes.shape[2];
    visit_float(picks.logits.dtype, [&]<class T>(T) {
      for_picks<T>(picks, [&](i64 row, const T* x, const i64* classes, T*) {
        T peak = 0, *results = out.data<T>() + row * count;
        const T log_total = x ? float_loops<T>().log_sum_exp(x, n, &peak) : 0;
        picks.lse.data<T>()[row] = peak + log_total;
        for (i64 k = 0; k < count; ++k) results[k] = x ? x[checked_class(classes[k], n)] - peak - log_total : 0;
      });
    });
  }

  void pick_grad(const ClassPicks& picks, const Array& grad, const Array& out) override {
    const i64 n = picks.logits.shape[2], count = picks.classes.shape[2], bytes = n * item_size(out.dtype);
    visit_float(picks.logits.dtype, [&]<class T>(T) {
      for_picks<T>(picks, [&](i64 row, const T* x, const i64* classes, T* spare) {
        char* target = out.data<char>() + row * bytes;
        if (!x) return void(std::fill_n(target, bytes, 0));
        const T* grads = grad.data<T>() + row * count;
        T total = 0, *results = is_half(out.dtype) ? spare : reinterpret_cast<T*>(target);
        for (i64 k = 0; k < count; ++k) total += grads[k];
        float_loops<T>().scaled_exp(x, n, picks.lse.data<T>()[row], -total, results);
        for (i64 k = 0; k < count; ++k) {
          if (grads[k] != 0) results[checked_class(classes[k], n)] += grads[k];
        }
        if (results == spare) convert_run(spare, dtype_of<T>(), target, out.dtype, n);
      });
    });
  }

  void align(math::Alignment kind, const math::Alignments& batch, const Array& loss) override {
    const i64 size = batch.scratch_size(kind);
    for_samples(loss, size, size,
                [&]<class T>(i64 sample, T* scratch) { loss_loops<T>().align(kind, batch, sample, scratch); });
  }

  void viterbi(const math::Taggings& batch, const Array& scores) override {
    const i64 size = batch.width * batch.tags;
    for_samples(scores, size, size * (batch.tags / 4 + 1),
                [&]<class T>(i64 sample, T* scratch) { loss_loops<T>().viterbi(batch, sample, scratch); });
  }

  // Calls f(sample, scratch of `size` elements) for each element of `out`.
  template <class F>
  static void for_samples(const Array& out, i64 size, i64 cost, const F& f) {
    const i64 samples = out.numel();
    visit_float(out.dtype, [&]<class T>(T) {
      // Batches are often sorted by length, so each thread takes every n-th sample.
      const int shares = std::min<i64>(share_count(samples * cost), samples);
      for_shares(shares, [&](int share) {
        Workspace workspace;
        T* scratch = workspace.take<T>(size);
        for (i64 sample = share; sample < samples; sample += shares) f(sample, scratch);
      });
    });
  }
};

struct CpuColumnSoftmax final : ColumnSoftmax {
  void forward(bool log, const Array& x, const Array& out) override {
    const i64 classes = x.shape[2];
    visit_float(x.dtype, [&]<class T>(T) {
      for_columns<T>(x, [&](const Columns<T>& tile) {
        loss_loops<T>().column_softmax(log, tile.values, classes, tile.pitch);
        copy_block(tile.packed(), tile.in(out), classes, tile.n);
      });
    });
  }

  void backward(bool log, const Array& grad, const Array& y, const Array& out) override {
    const i64 classes = y.shape[2];
    visit_float(y.dtype, [&]<class T>(T) {
      for_columns<T>(grad, [&](const Columns<T>& tile) {
        Workspace workspace;
        Columns<T> results = tile;
        results.values = workspace.take<T>(classes * tile.pitch);
        results.load(y);
        loss_loops<T>().column_softmax_grad(log, results.values, classes, tile.pitch, tile.values);
        copy_block(tile.packed(), tile.in(out), classes, tile.n);
      });
    });
  }
};

}  // namespace
}  // namespace pd::cpu

pd::ColumnSoftmax& pd::ColumnSoftmax::on_cpu() {
  static cpu::CpuColumnSoftmax kernels;
  return kernels;
}

pd::Losses& pd::Losses::on_cpu() {
  static cpu::CpuLosses losses;
  return losses;
}
