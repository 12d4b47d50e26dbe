// The LAPACK of the OpenBLAS in blas.h, through its C interface. Matrices are stored by columns.
#pragma once

#include "core/dtype.h"

namespace pd::cpu {

inline constexpr int kByColumns = 102;
// Work space with which geqrf and orgqr run at their best, in elements for each column.
inline constexpr int kWorkRows = 64;

// The routines for one dtype. Where the complex one has another name, as `heevd` for `syevd`, it goes by the real
// one's.
struct Lapack {
  int (*potrf)(int order, char triangle, int n, void* a, int a_stride);
  int (*getrf)(int order, int m, int n, void* a, int a_stride, int* pivots);
  int (*getrs)(int order, char form, int n, int sides, const void* a, int a_stride, const int* pivots, void* b,
               int b_stride);
  int (*geqrf)(int order, int m, int n, void* a, int a_stride, void* scales, void* work, int room);
  int (*orgqr)(int order, int m, int n, int k, void* a, int a_stride, const void* scales, void* work, int room);
  int (*gesdd)(int order, char vectors, int m, int n, void* a, int a_stride, void* s, void* u, int u_stride, void* vh,
               int vh_stride);
  int (*syevd)(int order, char vectors, char triangle, int n, void* a, int a_stride, void* values);
  // This one is Fortran's, since C's takes a real factor by value and a complex one by address.
  void (*trsm)(const char* side, const char* triangle, const char* form, const char* unit, const int* m, const int* n,
               const void* factor, const void* a, const int* a_stride, void* b, const int* b_stride);
};

// For float32, float64 and the complex dtypes. The first call must come from outside the pool, as load_blas() must.
const Lapack& lapack(DType dtype);

}  // namespace pd::cpu
