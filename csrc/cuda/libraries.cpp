#include "cuda/libraries.h"

#include <dlfcn.h>

#include "core/backend.h"

namespace pd::cuda {
namespace {

constexpr char kInstallExtra[] =
    "install NVIDIA's libraries with paddle-dist's `cuda` extra, or hide the GPUs with CUDA_VISIBLE_DEVICES=";

constexpr char kDriverFile[] = "libcuda.so.1";
constexpr char kToolkitFolder[] = "nvidia/cu13/lib";

void* open_library(const char* file, const char* wheel_folder) {
  void* handle = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  for (const std::string& folder : package_folders()) {
    if (!handle && wheel_folder) handle = dlopen(text(folder, "/", wheel_folder, "/", file).c_str(), RTLD_LAZY);
  }
  return handle ? handle : dlopen(file, RTLD_LAZY);
}

}  // namespace

Library::Library(const char* file, const char* wheel_folder, const char* remedy)
    : file_(file), remedy_(remedy), handle_(open_library(file, wheel_folder)) {
  if (!handle_) fail(RuntimeError, "a library for the GPU is missing (", dlerror(), "); ", remedy);
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (!address) fail(RuntimeError, file_, " is too old to have ", name, "; ", remedy_);
  return address;
}

Driver::Driver() : Library(kDriverFile, nullptr, "install NVIDIA's driver, version 580 or later") {}
bool Driver::installed() { return open_library(kDriverFile, nullptr); }

Nvrtc::Nvrtc() : Library("libnvrtc.so.13", kToolkitFolder, kInstallExtra) {
  int major, minor;
  check(nvrtcVersion(&major, &minor), "tell its version");
  version = text(major, ".", minor);
  // NVRTC opens this by name, and finds a wheel's copy only if it is open already.
  open_library(("libnvrtc-builtins.so." + version).c_str(), kToolkitFolder);
}

Cublas::Cublas() : Library("libcublasLt.so.13", kToolkitFolder, kInstallExtra) {}

Cudnn::Cudnn() : Library("libcudnn.so.9", "nvidia/cudnn/lib", kInstallExtra) {}

void Driver::raise(int status, const char* doing) const {
  const char* reason = nullptr;
  cuGetErrorString(status, &reason);
  fail(status == CUDA_ERROR_OUT_OF_MEMORY ? MemoryError : RuntimeError, "CUDA could not ", doing, ": ",
       reason ? reason : "unknown error", " (error ", status, ")");
}

void Nvrtc::check(int status, const char* doing) const {
  if (status) fail(RuntimeError, "NVRTC could not ", doing, ": ", nvrtcGetErrorString(status));
}

void Cublas::check(int status, const char* doing) const {
  if (status) fail(RuntimeError, "cuBLASLt could not ", doing, ": ", cublasLtGetStatusString(status));
}

void Cudnn::check(int status, const char* doing) const {
  if (!status) return;
  char detail[512] = "";
  cudnnGetLastErrorString(detail, sizeof detail);
  fail(RuntimeError, "cuDNN could not ", doing, ": ", cudnnGetErrorString(status), " ", detail);
}

}  // namespace pd::cuda
