#include "cpu/lapack.h"

#include "cpu/blas.h"

namespace pd::cpu {
namespace {

Lapack routines_for(char letter) {
  const bool complex = letter == 'c' || letter == 'z';
  const auto find = [&]<class F>(F& function, const char* name) {
    function = reinterpret_cast<F>(blas_symbol(text("scipy_LAPACKE_", letter, name).c_str()));
  };
  // It would scan each input for NaN, and refuse one that is to spread to the result.
  reinterpret_cast<void (*)(int)>(blas_symbol("scipy_LAPACKE_set_nancheck"))(0);
  Lapack routines;
  find(routines.potrf, "potrf");
  find(routines.getrf, "getrf");
  find(routines.getrs, "getrs");
  find(routines.geqrf, "geqrf_work");
  find(routines.orgqr, complex ? "ungqr_work" : "orgqr_work");
  find(routines.gesdd, "gesdd");
  find(routines.syevd, complex ? "heevd" : "syevd");
  routines.trsm = reinterpret_cast<decltype(routines.trsm)>(blas_symbol(text("scipy_", letter, "trsm_").c_str()));
  return routines;
}

}  // namespace

const Lapack& lapack(DType dtype) {
  static const Lapack all[] = {routines_for('s'), routines_for('d'), routines_for('c'), routines_for('z')};
  return all[is_complex(dtype) ? 2 + (dtype == DType::Complex128) : dtype == DType::Float64];
}

}  // namespace pd::cpu
