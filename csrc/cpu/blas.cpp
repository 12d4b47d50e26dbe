#include "cpu/blas.h"

#include <dlfcn.h>

#include <climits>
#include <cstdlib>
#include <optional>

namespace pd::cpu {
namespace {

template <class Scalar>
using GemmFunction = void (*)(int order, int a_form, int b_form, int m, int n, int k, Scalar alpha, const void* a,
                              int a_stride, const void* b, int b_stride, Scalar beta, void* c, int c_stride);
constexpr int kRowMajor = 101, kPlain = 111, kTransposed = 112;

std::string& package() {
  static std::string folder;
  return folder;
}

void* open_without_threads(const std::string& path) {
  // The library starts its threads as it loads, and only this variable stops it.
  const char *name = "OPENBLAS_NUM_THREADS", *setting = std::getenv(name);
  const std::optional<std::string> before = setting ? std::optional<std::string>(setting) : std::nullopt;
  setenv(name, "1", true);
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  before ? setenv(name, before->c_str(), true) : unsetenv(name);
  return handle;
}

struct Library {
  GemmFunction<float> sgemm;
  GemmFunction<double> dgemm;
  GemmFunction<const void*> cgemm, zgemm;
  void* handle;

  Library() {
    if (package().empty()) refuse("its package was not found");
    handle = open_without_threads(package() + "/lib/libscipy_openblas.so");
    if (!handle) refuse(dlerror());
    const auto find = [&]<class F>(F& function, const char* name) { function = reinterpret_cast<F>(symbol(name)); };
    find(sgemm, "scipy_cblas_sgemm");
    find(dgemm, "scipy_cblas_dgemm");
    find(cgemm, "scipy_cblas_cgemm");
    find(zgemm, "scipy_cblas_zgemm");
    // For a library that the program had loaded already.
    void (*set_threads)(int);
    find(set_threads, "scipy_openblas_set_num_threads");
    set_threads(1);
  }

  void* symbol(const char* name) const {
    void* found = dlsym(handle, name);
    if (!found) refuse(dlerror());
    return found;
  }

  [[noreturn]] static void refuse(const char* cause) {
    fail(RuntimeError, "OpenBLAS could not be loaded (", cause, "); run `pip install scipy-openblas32`");
  }
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

// A matrix as BLAS wants it described. The stride of an axis of size one is arbitrary, but BLAS checks it.
struct Form {
  int form;
  i64 stride;

  Form(const Block& x, i64 rows, i64 columns) {
    const bool plain = (columns == 1 || x.column_stride == 1) && (rows == 1 || x.row_stride >= columns);
    form = plain ? kPlain : kTransposed;
    stride = plain ? (rows == 1 ? columns : x.row_stride) : (columns == 1 ? rows : x.column_stride);
  }
};

}  // namespace

void set_blas_package(const std::string& folder) { package() = folder; }

void load_blas() { library(); }

void* blas_symbol(const char* name) { return library().symbol(name); }

bool blas_takes(const Block& a, const Block& b, const Block& c, i64 m, i64 n, i64 k) {
  return std::max({m, n, k, Form(a, m, k).stride, Form(b, k, n).stride, Form(c, m, n).stride}) <= INT_MAX;
}

void blas_multiply(const Block& a, const Block& b, const Block& c, i64 m, i64 n, i64 k, bool add) {
  const Form left(a, m, k), right(b, k, n), result(c, m, n);
  const auto call = [&]<class Scalar>(GemmFunction<Scalar> gemm, auto one, auto beta) {
    gemm(kRowMajor, left.form, right.form, m, n, k, one, a.data, left.stride, b.data, right.stride, beta, c.data,
         result.stride);
  };
  const Complex<float> narrow[] = {0, 1};
  const Complex<double> wide[] = {0, 1};
  if (c.dtype == DType::Float32) call(library().sgemm, 1, add);
  if (c.dtype == DType::Float64) call(library().dgemm, 1, add);
  if (c.dtype == DType::Complex64) call(library().cgemm, &narrow[1], &narrow[add]);
  if (c.dtype == DType::Complex128) call(library().zgemm, &wide[1], &wide[add]);
}

}  // namespace pd::cpu
