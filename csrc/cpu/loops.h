// The inner loops, which simd/ provides for each instruction set. They take raw pointers and run on one thread; the
// rest of this folder cuts arrays up for them.
#pragma once

#include "core/backend.h"
#include "core/elementwise.h"
#include "math/update.h"

namespace pd::cpu {

// All operands are contiguous. An input may be the output.
using MapLoop = void (*)(const void* const* inputs, void* out, i64 n);

// Rows of 64 bytes or more, each of which meets one number of the compute type. Strides are in elements.
struct NumberedRows {
  i64 rows, n;
  const void* x;
  i64 x_stride;
  const void* numbers;
  i64 number_stride;
  void* out;
  i64 out_stride;
};
using NumberedLoop = void (*)(const NumberedRows&);

// The sum along each row of a formula, for operands that are a contiguous [rows, n].
using SummedLoop = void (*)(const void* const* inputs, i64 rows, i64 n, void* out);

// From 0 to 3, for the dtypes that floats are computed from.
[[gnu::always_inline]] constexpr int float_index(DType dtype) {
  return dtype == DType::Float64 ? 3 : (dtype == DType::Float32 ? 2 : dtype == DType::BFloat16);
}

// C = A B + start, for A of [m, k] and B of [k, n]. Strides are in elements.
template <class T>
struct Gemm {
  i64 m, n, k;
  const T* a;
  i64 a_row, a_step;
  // B[p, j] is b[j / panel * b_panel + j % panel + p * b_step]. Its rows can be read up to a whole vector.
  const T* b;
  i64 b_panel, b_step;
  T* c;
  i64 c_row;
  const T* start;  // Null for zero. It may be C.
  i64 start_row;
  bool cold = false;  // Whether A is worth prefetching.
};

// A block of attention scores, as [keys, width] with the queries along the rows. The width is whole vectors.
template <class T>
struct Scores {
  T* values;
  i64 keys, width;
  i64 ahead;  // Key i is hidden from the block's queries before number i + ahead.
};

// The operands of a norm's rows; see NormArgs.
template <class T>
struct NormRows {
  i64 rows, n;
  const T *x, *weight;
  T *mean, *rstd;
};

enum class Fold : u8 { Sum, Prod, Max, Min, Squares };

template <class T>
struct FoldLoops {
  // Folds each row of a contiguous [rows, n].
  void (*rows)(const T* x, i64 rows, i64 n, T* out);
  // Folds each column of [rows, n].
  void (*columns)(const T* x, i64 rows, i64 n, i64 stride, T* out);
};

inline constexpr i64 kScanWidth = 1024;

// Up to kScanWidth neighbouring lines of n elements, which are `stride` apart; see Backend::scan.
template <class T>
struct ScanLines {
  const T *x, *links;
  T* out;
  i64* indices;
  i64 n, width, stride;
  bool reverse;
};

// Arrays of keys and ranks have room for this many more.
inline constexpr int kKeyPadding = 64;

// For i32 and i64.
template <class Key>
struct KeyLoops {
  // By dtype: integers that ascend as x is to be sorted.
  void (*make[kDTypeCount])(const void* x, i64 n, bool descending, Key* out);
  // Where each key goes in a stable sort. It takes n squared steps, which pays up to the limit.
  void (*rank)(const Key* keys, int n, Key* ranks);
  int rank_limit;
  // Of a contiguous [rows, width], where the width is a multiple of 16.
  void (*least_of_columns)(const Key* keys, i64 rows, i64 width, Key* out);
  // Moves to the front the keys below `limit` and the first `ties` that equal it, notes where they were, and counts
  // them.
  i64 (*keep_up_to)(Key* keys, i64 n, Key limit, i64 ties, Key* places);
};

// For float and double. Pointers that Backend calls optional may be null.
template <class T>
struct FloatLoops {
  int lanes, panel;
  void (*gemm)(const Gemm<T>&);
  // Lays [k, n], which has one stride of 1, out as [n / panel, k, panel], padded with zeros.
  void (*pack_panels)(const T* b, i64 k, i64 n, i64 k_stride, i64 n_stride, T* out);
  // These two move bits only, so they serve any dtype of that size. The second gives out[j, i] = x[i, j].
  void (*copy_rows)(const T* x, i64 rows, i64 columns, i64 x_stride, T* out, i64 out_stride);
  void (*transpose)(const T* x, i64 rows, i64 columns, i64 x_stride, T* out, i64 out_stride);

  void (*softmax)(bool log, const T* x, i64 rows, i64 n, T* out);
  void (*softmax_grad)(bool log, const T* grad, const T* y, i64 rows, i64 n, T* out);
  void (*norm)(const NormRows<T>&, const T* bias, T epsilon, T* out);
  // Adds to weight_grad and bias_grad.
  void (*norm_grad)(const NormRows<T>&, const T* grad, T* x_grad, T* weight_grad, T* bias_grad);
  // Returns log(sum(exp(x - peak))), where peak is the largest x.
  T (*log_sum_exp)(const T* x, i64 n, T* peak);
  // out = scale * exp(x - shift), where x <= shift.
  void (*scaled_exp)(const T* x, i64 n, T shift, T scale, T* out);
  T (*dot)(const T* x, const T* y, i64 n);

  // One step of a running softmax: scores become exp(score - peak), for each query's new peak. `decay` is the factor
  // that this puts on what was summed before.
  void (*attend)(const Scores<T>&, T* peak, T* total, T* decay);
  // Scores become probabilities, and `grad` goes from their gradient to that of the scores.
  void (*attend_grad)(const Scores<T>&, const T* lse, const T* delta, T* grad);
  // Multiplies row i of a contiguous [rows, n] by factors[i].
  void (*scale_rows)(T* x, i64 rows, i64 n, const T* factors);

  void (*update)(math::Rule, const math::Hyper<T>&, T* weight, const T* grad, T grad_scale, T* const* states, i64 n);
  // The values of `blocks` random blocks, times scale plus shift.
  void (*random)(bool normal, u64 seed, u64 stream, u64 first_block, i64 blocks, T scale, T shift, T* out);
};

template <class T>
struct TypedLoops {
  FoldLoops<T> folds[5];                  // By Fold.
  void (*scans[6])(const ScanLines<T>&);  // By Scan.
  // These two look for a value, or for any NaN. The first returns where it first is, or n.
  int (*find)(const T* x, int n, T wanted);
  // Writes `position` to out[i] wherever x[i] is wanted[i].
  void (*mark)(const T* x, const T* wanted, i64 n, i64 position, i64* out);
};

// For items of one size. The source and the target do not overlap, and steps are in items.
struct MoveLoops {
  // out[i] = x[i * step].
  void (*gather)(const char* x, i64 step, char* out, i64 n);
  // out[i, j] = x[i + j * stride], for 2, 3 and 4 columns.
  void (*interleave[3])(const char* x, i64 stride, i64 rows, char* out);
};

struct Loops : FloatLoops<float>,
               FloatLoops<double>,
               KeyLoops<i32>,
               KeyLoops<i64>,
               TypedLoops<u8>,
               TypedLoops<i32>,
               TypedLoops<i64>,
               TypedLoops<float>,
               TypedLoops<double>,
               TypedLoops<Complex<float>>,
               TypedLoops<Complex<double>> {
  const char* instruction_set;
  // By row, part and compute dtype. Cheap rows also have loops from 16-bit floats to the same.
  MapLoop map[kRowCount][4][kDTypeCount];
  // For cheap rows: by row, part, float_index() and which of the two operands is the number.
  NumberedLoop numbered[kRowCount][4][4][2];
  SummedLoop summed[kRowCount][2];            // For cheap rows that are often summed: in float32, and in float64.
  MapLoop convert[kDTypeCount][kDTypeCount];  // From, to.
  MoveLoops moves[4];                         // For items of 1, 2, 4 and 8 bytes.

  // Null unless the processor multiplies bfloat16 faster than float32. Each element of A and B is two terms of the sum.
  void (*gemm_pairs)(const Gemm<float>&);
  // Makes such elements. A null `odd` stands for zeros.
  void (*pair_up)(const u16* even, const u16* odd, i64 n, u32* out);
};

// The widest that the processor runs, or those that PADDLE_DIST_CPU_ISA names.
Loops choose_loops();

inline const Loops& loops() {
  static const Loops chosen = choose_loops();
  return chosen;
}

template <class T>
const FloatLoops<T>& float_loops() {
  return loops();
}

}  // namespace pd::cpu
