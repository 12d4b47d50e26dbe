#include "cpu/loss_loops.h"
#include "cpu/simd/philox.h"

namespace pd::cpu::PD_ISA {
namespace {

// Takes from two vectors in turn, out of their first or second halves.
template <int half>
constexpr int zip(int lane) {
  return (lane % 2 * 2 + half) * kLanes<u32> / 2 + lane / 2;
}

template <class T>
void dropout(const math::DropoutMask& given, i64 position, i64 n, T scale, const T* x, T* out) {
  const math::DropoutMask mask = given;
  alignas(64) u32 words[kDropoutTile / 2];
  const i64 blocks = (n + math::kDropoutRun - 1) / math::kDropoutRun, first = position / math::kDropoutRun;
  for (i64 i = 0; i < blocks; i += kLanes<u32>) {
    Vec<u32> by_word[4];
    philox_lanes(mask.seed, mask.stream, first + i, 1, by_word);
    // Two rounds of zipping bring each block's words together.
    const Vec<u32> even[] = {shuffle<zip<0>>(by_word[0], by_word[2]), shuffle<zip<1>>(by_word[0], by_word[2])};
    const Vec<u32> odd[] = {shuffle<zip<0>>(by_word[1], by_word[3]), shuffle<zip<1>>(by_word[1], by_word[3])};
    for (int half = 0; half < 2; ++half) {
      store(words + 4 * i + 2 * half * kLanes<u32>, shuffle<zip<0>>(even[half], odd[half]));
      store(words + 4 * i + (2 * half + 1) * kLanes<u32>, shuffle<zip<1>>(even[half], odd[half]));
    }
  }
  typedef u16 Bits __attribute__((may_alias));
  const Bits* bits = reinterpret_cast<const Bits*>(words);
  for (i64 i = 0; i < n; ++i) {
    const T scaled = x[i] * scale;
    out[i] = bits[i] >= mask.threshold ? scaled : 0;
  }
}

// The sum of term(c) over the classes. Summing in blocks keeps the error small.
template <class T, class F>
PD_FN Vec<T> sum_down(i64 classes, F term) {
  Vec<T> total{};
  for (i64 first = 0; first < classes; first += 128) {
    Vec<T> block{};
    for (i64 c = first; c < least(first + 128, classes); ++c) block += term(c);
    total += block;
  }
  return total;
}

template <class T>
PD_FN Vec<T> peak_down(const T* x, i64 classes, i64 n) {
  Vec<T> peak = splat(-kInfinity<T>);
  for (i64 c = 0; c < classes; ++c) peak = larger(load(x + c * n), peak);
  return peak;
}

template <class T>
[[gnu::flatten]] void column_totals(const T* x, i64 classes, i64 n, T* peaks, T* log_totals) {
  for (i64 at = 0; at < n; at += kLanes<T>) {
    const Vec<T> peak = peak_down(x + at, classes, n);
    const Vec<T> total = sum_down<T>(classes, [&](i64 c) { return decay(load(x + c * n + at) - peak); });
    store(peaks + at, peak);
    store(log_totals + at, total);
  }
  for (i64 i = 0; i < n; ++i) log_totals[i] = math::log(log_totals[i]);
}

template <class T>
[[gnu::flatten]] void column_softmax(bool log, T* x, i64 classes, i64 n) {
  if (log) {
    T peaks[kColumnTile], log_totals[kColumnTile];
    column_totals(x, classes, n, peaks, log_totals);
    for (; classes > 0; --classes, x += n) {
      for (i64 at = 0; at < n; at += kLanes<T>) store(x + at, load(x + at) - load(peaks + at) - load(log_totals + at));
    }
    return;
  }
  for (const T* end = x + n; x < end; x += kLanes<T>) {
    const Vec<T> peak = peak_down(x, classes, n);
    const Vec<T> factor = 1 / sum_down<T>(classes, [&](i64 c) {
                            const Vec<T> weight = decay(load(x + c * n) - peak);
                            store(x + c * n, weight);
                            return weight;
                          });
    for (i64 c = 0; c < classes; ++c) store(x + c * n, load(x + c * n) * factor);
  }
}

template <class T>
[[gnu::flatten]] void column_softmax_grad(bool log, const T* y, i64 classes, i64 n, T* grad) {
  for (const T* end = y + n; y < end; y += kLanes<T>, grad += kLanes<T>) {
    const Vec<T> total =
        sum_down<T>(classes, [&](i64 c) { return log ? load(grad + c * n) : load(grad + c * n) * load(y + c * n); });
    for (i64 c = 0; c < classes; ++c) {
      const Vec<T> g = load(grad + c * n), result = load(y + c * n);
      store(grad + c * n, log ? g - decay(result) * total : result * (g - total));
    }
  }
}

template <class T>
[[gnu::flatten]] void column_exp(T* x, i64 classes, i64 n, const T* shifts, const T* scales) {
  for (; classes > 0; --classes, x += n) {
    for (i64 at = 0; at < n; at += kLanes<T>) {
      const Vec<T> scale = load(scales + at);
      store(x + at, scale == 0 ? scale : decay(load(x + at) - load(shifts + at)) * scale);
    }
  }
}

// A team of one thread.
constexpr auto alone = [](i64 n, auto f) {
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (i64 i = 0; i < n; ++i) f(i);
};

template <class T>
[[gnu::flatten]] void align(math::Alignment kind, const math::Alignments& batch, i64 sample, T* scratch) {
  const math::Lattice<T> lattice(kind, batch, sample, scratch);
  kind == math::Alignment::Ctc ? lattice.ctc(alone) : lattice.transducer(alone);
}

template <class T>
[[gnu::flatten]] void viterbi(const math::Taggings& batch, i64 sample, T* scratch) {
  math::decode_tags(batch, sample, scratch, [](i64 rounds, i64 n, auto f) {
    for (i64 round = 0; round < rounds; ++round) alone(n, [&](i64 i) { f(round, i); });
  });
}

template <class T>
void install_floats(LossLoopsOf<T>& loops) {
  loops = {dropout<T>, column_totals<T>, column_exp<T>, column_softmax<T>, column_softmax_grad<T>,
           align<T>,   viterbi<T>};
}

}  // namespace

void install_losses(LossLoops& loops) {
  install_floats<float>(loops);
  install_floats<double>(loops);
}

}  // namespace pd::cpu::PD_ISA
