// Dropout, cross-entropy across samples, the two halves of CTC and RNN-T, and Viterbi decoding.
#include "cuda/kernels/cross_entropy.cuh"
#include "cuda/kernels/loss_params.h"

namespace pd::cuda {

// A thread takes one random block's elements.
template <class Stored, bool kAligned>
struct Dropout {
  using Params = DropoutParams;
  using T = Wide<Stored>;
  static constexpr int V = math::kDropoutRun;

  PD_FN static void run(const Params& p) {
    const i64 first = thread_index() * V;
    if (first >= p.count) return;
    const Stored* x = static_cast<const Stored*>(p.x) + first;
    Stored* out = static_cast<Stored*>(p.out) + first;
    const math::DropoutMask mask(p.key, p.p);
    const math::RandomBlock block = mask.block(thread_index());
    const T scale = p.scale;
    const auto result = [&](int v, T value) {
      return (block.word[v / 2] >> v % 2 * 16 & 0xffff) >= mask.threshold ? value * scale : T(0);
    };
    if (kAligned && first + V <= p.count) {
      auto values = cast<T>(load<V>(x));
#pragma unroll
      for (int v = 0; v < V; ++v) values[v] = result(v, values[v]);
      return store(out, values);
    }
#pragma unroll
    for (int v = 0; v < V; ++v) {
      if (first + v < p.count) out[v] = convert<Stored>(result(v, convert<T>(x[v])));
    }
  }
};

// A thread takes one sample.
template <class Stored, bool kGrad>
struct ColumnEntropy {
  using Params = ColumnEntropyParams;
  using T = Wide<Stored>;

  PD_FN static void run(const Params& p) {
    const i64 sample = thread_index();
    if (sample >= p.samples) return;
    const i64 outer = sample / p.inner, inner = sample % p.inner, label = p.labels[sample];
    const Stored* logits = static_cast<const Stored*>(p.logits) + outer * p.steps[0] + inner * p.steps[1];
    const auto logit = [&](i64 c) { return convert<T>(logits[c * p.steps[2]]); };
    T* lse = static_cast<T*>(p.lse) + sample;
    const bool counted = label != p.ignore;

    if constexpr (kGrad) {
      Stored* out = static_cast<Stored*>(p.out) + outer * p.out_steps[0] + inner * p.out_steps[1];
      const T shift = *lse, grad = static_cast<const T*>(p.grad)[sample * p.grad_step];
      stream(0, p.classes, 1, logit, [&](T x, i64 c) {
        out[c * p.out_steps[2]] = convert<Stored>(counted ? (exp_for<Stored>(x - shift) - T(c == label)) * grad : T(0));
      });
    } else {
      T top = -infinity<T>(), sum = 0;
      stream(0, p.classes, 1, logit, [&](T x, i64) {
        const T before = top, shift = shift_for(top = larger(top, x));
        sum = sum * exp_for<Stored>(before - shift) + exp_for<Stored>(x - shift);
      });
      const bool known = label >= 0 && label < p.classes;
      if (counted && !known) report_fault(Fault::LabelOutOfRange, label, p.classes);
      const T shift = shift_for(top), log_sum = math::log(sum);
      static_cast<T*>(p.loss)[sample] = counted && known ? shift - logit(label) + log_sum : 0;
      *lse = shift + log_sum;
    }
  }
};

// A thread takes one sample.
template <class Stored>
struct LabelLosses {
  using Params = ColumnEntropyParams;
  using T = Wide<Stored>;

  PD_FN static void run(const Params& p) {
    const i64 sample = thread_index();
    if (sample >= p.samples) return;
    const i64 label = p.labels[sample], first = sample / p.inner * p.steps[0] + sample % p.inner * p.steps[1];
    const bool counted = label != p.ignore, known = label >= 0 && label < p.classes;
    if (counted && !known) report_fault(Fault::LabelOutOfRange, label, p.classes);
    const Stored* logs = static_cast<const Stored*>(p.logits) + first;
    static_cast<T*>(p.loss)[sample] = counted && known ? -convert<T>(logs[label * p.steps[2]]) : T(0);
  }
};

// G threads share a row. With V > 1, the logits and their gradient are aligned alike.
template <class Stored, int V, int G, bool kGrad>
struct Pick {
  using Params = PickParams;
  using T = Wide<Stored>;

  PD_FN static void run(const Params& p) {
    const int lane = threadIdx.x % G;
    const bool exists = thread_index() / G < p.rows;
    const i64 row = exists ? thread_index() / G : 0;
    const bool live = exists && p.live[row];
    const Stored* logits = static_cast<const Stored*>(p.logits) + row * p.classes;
    const i64* picks = p.picks + row / p.inner * p.outer_step + row % p.inner * p.inner_step;
    T* lse = static_cast<T*>(p.lse) + row;

    if constexpr (kGrad) {
      const T* grads = static_cast<const T*>(p.grad) + row * p.count;
      Stored* out = static_cast<Stored*>(p.out) + row * p.classes;
      const i64 count = live ? p.count : 0;
      T total = 0;
      for (i64 k = lane; k < count; k += G) total += grads[k];
      total = sum_across<G>(total);
      const T shift = *lse;
      walk<V, G>(logits, exists ? p.classes : 0, [&](const auto& pack, i64 column) {
        auto x = cast<T>(pack);
#pragma unroll
        for (int v = 0; v < x.kSize; ++v) x[v] = live ? -total * exp_for<Stored>(x[v] - shift) : T(0);
        store(out + column, x);
      });
      __syncthreads();
      // The first pick of a class writes for all of them, so that sums need no atomics and always go in one order.
      for (i64 k = lane; k < count; k += G) {
        const i64 own = picks[k];
        bool first = own >= 0 && own < p.classes;
        for (i64 j = 0; j < k && first; ++j) first = picks[j] != own;
        if (!first) continue;
        T sum = 0;
        for (i64 j = k; j < count; ++j) sum += picks[j] == own ? grads[j] : T(0);
        out[own] = convert<Stored>(sum - total * math::exp(convert<T>(logits[own]) - shift));
      }
    } else {
      const RowTotal<T> total = row_total<V, G>(logits, live ? p.classes : 0);
      if (!exists) return;
      if (lane == 0) *lse = live ? total.shift + total.log_sum : 0;
      for (i64 k = lane; k < p.count; k += G) {
        const bool known = picks[k] >= 0 && picks[k] < p.classes;
        if (live && !known) report_fault(Fault::LabelOutOfRange, picks[k], p.classes);
        static_cast<T*>(p.out)[row * p.count + k] =
            live && known ? convert<T>(logits[picks[k]]) - total.shift - total.log_sum : T(0);
      }
    }
  }
};

// A block takes one sample.
template <class T, bool kCtc>
struct Align {
  using Params = AlignParams;

  PD_FN static void run(const Params& p) {
    constexpr math::Alignment kind = kCtc ? math::Alignment::Ctc : math::Alignment::Transducer;
    const auto block = [](i64 n, auto f) {
#pragma unroll 1
      for (i64 i = threadIdx.x; i < n; i += kThreads) f(i);
      __syncthreads();
    };
    const math::Lattice<T> lattice(kind, p.batch, blockIdx.x,
                                   static_cast<T*>(p.scratch) + blockIdx.x * p.batch.scratch_size(kind));
    if constexpr (kCtc)
      lattice.ctc(block);
    else
      lattice.transducer(block);
  }
};

// A block takes one sample.
template <class T>
struct Viterbi {
  using Params = ViterbiParams;

  PD_FN static void run(const Params& p) {
    T* best = static_cast<T*>(p.scratch) + blockIdx.x * p.batch.width * p.batch.tags;
    math::decode_tags(p.batch, blockIdx.x, best, [](i64 rounds, i64 n, auto f) {
#pragma unroll 1
      for (i64 i = threadIdx.x; i < n; i += kThreads) {
        for (i64 round = 0; round < rounds; ++round) f(round, i);
      }
      __syncthreads();
    });
  }
};

}  // namespace pd::cuda
