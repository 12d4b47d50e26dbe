// OpenBLAS, from the scipy-openblas32 wheel. It is loaded at first use, and runs only on the calling thread.
#pragma once

#include <string>

#include "cpu/block.h"

namespace pd::cpu {

// The wheel's folder, which the bindings look up.
void set_blas_package(const std::string& folder);

// Whether sizes and strides fit the library's 32-bit integers.
bool blas_takes(const Block& a, const Block& b, const Block& c, i64 m, i64 n, i64 k);

// C = A B, or C += A B, in float32, float64 or a complex dtype. Each matrix has a stride of 1, and C's is the last.
void blas_multiply(const Block& a, const Block& b, const Block& c, i64 m, i64 n, i64 k, bool add);

// A function of the library, which this loads as load_blas() does.
void* blas_symbol(const char* name);

// Must be called before blas_multiply, and outside the pool: loading touches the environment.
void load_blas();

}  // namespace pd::cpu
