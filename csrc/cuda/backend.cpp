#include "cuda/backend.h"

#include <atomic>
#include <cstdio>

namespace pd {
namespace cuda {

// Whoever asks is about to hand the stream to a library, which needs its context.
void* CudaBackend::stream() {
  device_.activate();
  return device_.stream();
}

void CudaBackend::drain() noexcept {
  try {
    device_.wait();
  } catch (const Error&) {
    // The GPU has failed or is the parent process's, so nothing of ours is running, and the next call will say so.
  }
}

void CudaBackend::order_before(void* other_stream) {
  const Owned event = device_.record();
  device_.driver.check(device_.driver.cuStreamWaitEvent(other_stream, event.get(), 0), "order two streams");
}

}  // namespace cuda

int gpu_count() {
  static const int count = [] {
    try {
      return cuda::device_count();
    } catch (const Error& error) {
      // A machine with a broken driver would otherwise train on its CPU without a word.
      if (cuda::Driver::installed()) fprintf(stderr, "paddle_dist: using no GPU, because %s\n", error.what());
      return 0;
    }
  }();
  return count;
}

Backend& gpu_backend(int index) {
  int count;
  try {
    count = cuda::device_count();
  } catch (const Error& error) {
    fail(RuntimeError, "there is no gpu:", index, ": ", error.what());
  }
  if (index < 0 || index >= count) {
    fail(ValueError, "there is no gpu:", index, "; this process sees ", count, count == 1 ? " GPU" : " GPUs");
  }
  static auto* const backends = new std::atomic<Backend*>[count]();
  if (!backends[index]) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (!backends[index]) backends[index] = new cuda::CudaBackend(index);
  }
  return *backends[index];
}

CudaInfo cuda_info() {
  CudaInfo info;
  try {
    info.cuda = cuda::library<cuda::Nvrtc>().version;
    info.archs = cuda::supported_archs();
    const size_t version = cuda::library<cuda::Cudnn>().cudnnGetVersion();
    info.cudnn = text(version / 10000, ".", version / 100 % 100, ".", version % 100);
  } catch (const Error&) {
    // A library that is missing has no version.
  }
  return info;
}

}  // namespace pd
