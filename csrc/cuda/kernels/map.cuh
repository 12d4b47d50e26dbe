// Elementwise kernels: each row of math/elementwise.def, and copies.
#include "math/rows.h"

namespace pd::cuda {

// `kAccess` holds two bits of Access for each input. With kAxes = 1 the loop is flat, and nothing is divided.
template <class Function, class T, class Out, int kAxes, int V, int kAccess, class... Inputs>
struct Elementwise {
  using Params = MapParams<kAxes>;
  static constexpr int N = sizeof...(Inputs), U = V > 1 ? kMapUnroll : 1;

  struct Offsets {
    i64 out, inputs[N];
  };

  PD_FN static Offsets locate(const Params& p, u64 pack) {
    Offsets at{};
    const auto advance = [&](int axis, i64 steps) {
      at.out += steps * p.axis[axis].out;
#pragma unroll
      for (int k = 0; k < N; ++k) at.inputs[k] += steps * p.axis[axis].inputs[k];
    };
    int axis = 0;
    if constexpr (kAxes > 1) {
#pragma unroll 1
      for (; axis < p.axes - 1; ++axis) {
        const u64 rest = pack / u64(p.axis[axis].size);
        advance(axis, pack - rest * p.axis[axis].size);
        pack = rest;
      }
    }
    advance(axis, pack);
    return at;
  }

  template <class In>
  PD_FN static void read(const Params& p, int k, const Offsets& at, T (&operands)[V][N]) {
    const int access = kAccess >> 2 * k & 3;
    const In* data = static_cast<const In*>(p.inputs[k].data) + at.inputs[k];
    Pack<In, V> pack;
    if (access == ByPack)
      pack = load<V>(data);
    else
      pack[0] = access == ByValue ? reinterpret<In>(p.inputs[k]) : *data;
#pragma unroll
    for (int v = 0; v < V; ++v) operands[v][k] = convert<T>(pack[access == ByPack ? v : 0]);
  }

  PD_FN static void run(const Params& p) {
    const i64 first = i64(blockIdx.x) * (U * kThreads) + threadIdx.x;
    if (first >= p.packs) return;
    // A pack past the end reads the first again, so that no branch stands between the loads.
    Offsets at[U];
#pragma unroll
    for (int u = 0; u < U; ++u) at[u] = locate(p, first + u * kThreads < p.packs ? first + u * kThreads : first);
    T operands[U][V][N];
#pragma unroll
    for (int u = 0; u < U; ++u) {
      int k = 0;
      (read<Inputs>(p, k++, at[u], operands[u]), ...);
    }
#pragma unroll
    for (int u = 0; u < U; ++u) {
      if (first + u * kThreads >= p.packs) return;
      Pack<decltype(Function::apply(operands[0][0])), V> results;
#pragma unroll
      for (int v = 0; v < V; ++v) results[v] = Function::apply(operands[u][v]);
      store(static_cast<Out*>(p.out) + at[u].out, results);
    }
  }
};

// Bit i of `kReads` says whether the formula reads operand i of x, y, z, out, g. Only those are passed.
template <Row kRow, int kPart, int kReads>
struct Formula {
  template <class T>
  PD_FN static auto apply(const T* operands) {
    T all[kMaxInputs];
#pragma unroll
    for (int i = 0; i < kMaxInputs; ++i) all[i] = kReads >> i & 1 ? *operands++ : T(0);
    return math::RowFunction<kRow>::template apply<kPart>(all[0], all[1], all[2], all[3], all[4]);
  }
};

struct Identity {
  template <class T>
  PD_FN static T apply(const T* operands) {
    return operands[0];
  }
};

template <Row kRow, int kPart, int kReads, class T, class Out, int kAxes, int V, int kAccess, class... Inputs>
using Map = Elementwise<Formula<kRow, kPart, kReads>, T, Out, kAxes, V, kAccess, Inputs...>;

template <class Out, int kAxes, int V, int kAccess, class In>
using Copy = Elementwise<Identity, In, Out, kAxes, V, kAccess, In>;

}  // namespace pd::cuda
