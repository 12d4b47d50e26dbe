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

template <class Out, bool kNormal>
struct Random {
  using Params = GenerateParams;
  using T = Wide<Out>;

  PD_FN static void run(const Params& p) {
    constexpr int kLanes = math::kRandomLanes<T>;
    u64 held = ~u64(0);
    math::RandomBlock block{};
    for_each_position(p, [&](i64 i, u64 position) {
      if (position / kLanes != held) block = math::philox(p.seed, p.stream, held = position / kLanes);
      const T value = kNormal ? math::normal<T>(block, position % kLanes) : math::uniform<T>(block, position % kLanes);
      static_cast<Out*>(p.out)[i] = convert<Out>(value * T(p.scale) + T(p.shift));
    });
  }
};

}  // namespace pd::cuda
