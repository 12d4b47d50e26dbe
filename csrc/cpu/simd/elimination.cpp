// Elimination on stacks of small matrices. Each lane holds another matrix, and does just what it would do alone.
#include "cpu/elimination_loops.h"
#include "cpu/simd/vec.h"

namespace pd::cpu::PD_ISA {
namespace {

using V = Vec<double>;
constexpr int kMatrices = kLanes<double>;

PD_FN V magnitude(V x) { return V(Vec<i64>(x) & INT64_MAX); }

// The matrices from `first` on, as [n, n + m]: A, and B beside it. Past the stack's end, its last matrix repeats.
template <class T>
struct Group {
  V cells[2 * kLaneRows * kLaneRows];
  V sign;  // Of the rows' permutation.
  int n, m;
  i64 places[kMatrices];
  Vec<i64> failed{};

  PD_FN Group(int n, int m) : n(n), m(m) {}
  PD_FN V* row(int i) { return cells + i * (n + m); }

  PD_FN V gathered(const void* stack, int size, int at) const {
    return [&]<int... lane>(std::integer_sequence<int, lane...>) {
      return V{double(static_cast<const T*>(stack)[places[lane] * size + at])...};
    }(std::make_integer_sequence<int, kMatrices>());
  }
  template <class Out>
  PD_FN void scatter(void* stack, int size, int at, V values) const {
#pragma GCC unroll 8
    for (int lane = 0; lane < kMatrices; ++lane) static_cast<Out*>(stack)[places[lane] * size + at] = values[lane];
  }

  PD_FN void read(const Eliminations& job, i64 first) {
    for (int lane = 0; lane < kMatrices; ++lane) places[lane] = least(first + lane, job.count - 1);
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) row(i)[j] = gathered(job.a, n * n, i * n + j);
      for (int j = 0; j < m; ++j) row(i)[n + j] = job.b ? gathered(job.b, n * m, i * m + j) : splat(double(i == j));
    }
  }

  // Makes A upper triangular, with the largest element of each column for its pivot.
  PD_FN void eliminate() {
    const int width = n + m;
    sign = splat(1.0);
    for (int k = 0; k < n; ++k) {
      V* const head = row(k);
      for (int i = k + 1; i < n; ++i) {
        V* const other = row(i);
        const auto swaps = magnitude(other[k]) > magnitude(head[k]);
        if (!any(swaps)) continue;
        sign = swaps ? -sign : sign;
        for (int j = k; j < width; ++j) {
          const V a = head[j], b = other[j];
          head[j] = swaps ? b : a, other[j] = swaps ? a : b;
        }
      }
      failed |= head[k] == 0;
      const V pivot = head[k] == 0 ? splat(1.0) : head[k];
      for (int i = k + 1; i < n; ++i) {
        V* const other = row(i);
        const V factor = other[k] / pivot;
        for (int j = k + 1; j < width; ++j) other[j] -= factor * head[j];
      }
    }
  }

  // Solves with one triangle of A, and writes the solutions.
  PD_FN void substitute(void* out, bool upper, bool unit) {
    const int start = upper ? n - 1 : 0, step = upper ? -1 : 1;
    for (int i = start; 0 <= i && i < n; i += step) {
      V* const own = row(i);
      for (int j = 0; j < m; ++j) {
        V rest = own[n + j];
        for (int k = start; k != i; k += step) rest -= own[k] * row(k)[n + j];
        scatter<T>(out, n * m, i * m + j, own[n + j] = unit ? rest : rest / own[i]);
      }
    }
  }

  PD_FN static bool any(Vec<i64> flags) {
    return fold_lanes<i64>(flags, [](Vec<i64> a, Vec<i64> b) { return a | b; });
  }
};

template <class T>
bool cholesky(const Eliminations& job) {
  const int n = job.n;
  Group<T> group(n, 0);
  for (i64 first = 0; first < job.count; first += kMatrices) {
    group.read(job, first);
    for (int j = 0; j < n; ++j) {
      V root{};
      for (int i = 0; i < j; ++i) group.template scatter<T>(job.out, n * n, i * n + j, V{});
      for (int i = j; i < n; ++i) {
        V rest = group.row(i)[j];
        for (int k = 0; k < j; ++k) rest -= group.row(i)[k] * group.row(j)[k];
        if (i == j) {
          group.failed |= rest <= 0;
          for (int lane = 0; lane < kMatrices; ++lane) root[lane] = __builtin_sqrt(rest[lane]);
        }
        group.template scatter<T>(job.out, n * n, i * n + j, group.row(i)[j] = i == j ? root : rest / root);
      }
    }
  }
  return !group.any(group.failed);
}

template <class T>
bool solve(const Eliminations& job) {
  Group<T> group(job.n, job.m);
  for (i64 first = 0; first < job.count; first += kMatrices) {
    group.read(job, first);
    group.eliminate();
    group.substitute(job.out, true, false);
  }
  return !group.any(group.failed);
}

template <class T>
bool substitute(const Eliminations& job) {
  Group<T> group(job.n, job.m);
  for (i64 first = 0; first < job.count; first += kMatrices) {
    group.read(job, first);
    group.substitute(job.out, job.upper, job.unit);
  }
  return true;
}

// The determinant times the transposed inverse. Row i of the inverse is carried times the pivots from i on, so nothing
// is divided by a pivot, and a singular matrix is like any other.
template <class T>
bool cofactors(const Eliminations& job) {
  const int n = job.n;
  Group<T> group(n, n);
  for (i64 first = 0; first < job.count; first += kMatrices) {
    group.read(job, first);
    group.eliminate();
    V before[kLaneRows];
    before[0] = group.sign;
    for (int i = 1; i < n; ++i) before[i] = before[i - 1] * group.row(i - 1)[i - 1];
    for (int i = n - 1; i >= 0; --i) {
      V* const row = group.row(i);
      for (int j = 0; j < n; ++j) {
        V rest = row[n + j];
        for (int k = n - 1; k > i; --k) rest = rest * group.row(k)[k] - row[k] * group.row(k)[n + j];
        group.template scatter<T>(job.out, n * n, j * n + i, (row[n + j] = rest) * before[i]);
      }
    }
  }
  return true;
}

template <class T>
bool pivots(const Eliminations& job) {
  const int n = job.n;
  Group<T> group(n, 0);
  for (i64 first = 0; first < job.count; first += kMatrices) {
    group.read(job, first);
    group.eliminate();
    group.row(0)[0] *= group.sign;
    for (int i = 0; i < n; ++i) group.template scatter<double>(job.out, n, i, group.row(i)[i]);
  }
  return true;
}

}  // namespace

void install_eliminations(EliminationLoops& loops) {
  loops = {{cholesky<float>, cholesky<double>},
           {solve<float>, solve<double>},
           {substitute<float>, substitute<double>},
           {cofactors<float>, cofactors<double>},
           {pivots<float>, pivots<double>}};
}

}  // namespace pd::cpu::PD_ISA
