// Elementwise kernels: each row of math/elementwise.def, and copies.
#include "math/rows.h"

namespace pd::cuda {

// Each thread has U packs of V elements in flight. `kAccess` holds two bits of Access for each input.
template <class Function, class T, class Out, int kIndexing, int V, int U, int kAccess, class... Inputs>
struct Elementwise {
  using Params = MapParams<kIndexing == Flat ? 1 : kMaxAxes>;
  using Index = Either<kIndexing == Narrow, i32, i64>;
  static constexpr int N = sizeof...(Inputs);

  struct Offsets {
    Index out, inputs[N];
  };

  PD_FN static void locate(const Params& p, Index (&packs)[U], Offsets (&at)[U]) {
    const auto advance = [&](int u, int axis, Index steps) {
      at[u].out += steps * Index(p.axis[axis].out);
#pragma unroll
      for (int k = 0; k < N; ++k) at[u].inputs[k] += steps * Index(p.axis[axis].inputs[k]);
    };
    int axis = 0;
    if constexpr (kIndexing != Flat) {
#pragma unroll 1
      for (; axis < p.axes - 1; ++axis) {
#pragma unroll
        for (int u = 0; u < U; ++u) {
          const Index size = p.axis[axis].size;
          const Index rest = kIndexing == Narrow ? Index(p.axis[axis].divisor.into(packs[u])) : packs[u] / size;
          advance(u, axis, packs[u] - rest * size);
          packs[u] = rest;
        }
      }
    }
#pragma unroll
    for (int u = 0; u < U; ++u) advance(u, axis, packs[u]);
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
    Index packs[U];
#pragma unroll
    for (int u = 0; u < U; ++u) packs[u] = first + u * kThreads < p.packs ? first + u * kThreads : first;
    Offsets at[U] = {};
    locate(p, packs, at);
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

template <Row kRow, int kPart, int kReads, class T, class Out, int kIndexing, int V, int U, int kAccess,
          class... Inputs>
using Map = Elementwise<Formula<kRow, kPart, kReads>, T, Out, kIndexing, V, U, kAccess, Inputs...>;

template <class Out, int kIndexing, int V, int U, int kAccess, class In>
using Copy = Elementwise<Identity, In, Out, kIndexing, V, U, kAccess, In>;

}  // namespace pd::cuda
