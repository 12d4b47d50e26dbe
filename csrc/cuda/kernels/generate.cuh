// Values that depend only on an element's position in a sequence.
#include "math/random.h"

namespace pd::cuda {

// Calls f(element, position) for this thread's run of neighbouring elements.
template <class F>
PD_FN void for_each_position(const GenerateParams& p, F f) {
  const i64 first = thread_index() * kGenerateRun;
#pragma unroll 1
  for (i64 i = first; i < first + kGenerateRun && i < p.count; ++i) {
    i64 position = p.first, rest = i;
#pragma unroll 1
    for (int axis = 0; axis < p.axes - 1; ++axis) {
      position += rest % p.sizes[axis] * p.steps[axis];
      rest /= p.sizes[axis];
    }
    f(i, position + rest * p.steps[p.axes - 1]);
  }
}

struct Positions {
  using Params = GenerateParams;
  PD_FN static void run(const Params& p) {
    for_each_position(p, [&](i64 i, i64 position) { static_cast<i64*>(p.out)[i] = position; });
  }
};

// With `kInBlocks`, each thread's run is whole blocks of the sequence, and an aligned pack of the result.
template <class Out, bool kNormal, bool kInBlocks>
struct Random {
  using Params = GenerateParams;
  using T = Wide<Out>;
  static constexpr int kLanes = math::kRandomLanes<T>;

  PD_FN static math::RandomBlock block_at(const Params& p, u64 position) {
    return math::philox(p.seed, p.stream, position / kLanes);
  }
  PD_FN static T draw(const Params& p, const math::RandomBlock& block, int lane) {
    return (kNormal ? math::normal<T>(block, lane) : math::uniform<T>(block, lane)) * T(p.scale) + T(p.shift);
  }

  PD_FN static void run(const Params& p) {
    Out* out = static_cast<Out*>(p.out);
    if constexpr (kInBlocks) {
      const i64 i = thread_index() * kGenerateRun;
      if (i >= p.count) return;
      Pack<T, kGenerateRun> values;
#pragma unroll
      for (int v = 0; v < kGenerateRun; v += kLanes) {
        const math::RandomBlock block = block_at(p, p.first + i + v);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) values[v + lane] = draw(p, block, lane);
      }
      store(out + i, values);
    } else {
      for_each_position(
          p, [&](i64 i, u64 position) { out[i] = convert<Out>(draw(p, block_at(p, position), position % kLanes)); });
    }
  }
};

}  // namespace pd::cuda
