#include "cpu/backend.h"

#include <pthread.h>

#include <cstring>

#include "cpu/pool.h"

namespace pd {
namespace cpu {
namespace {

void copy_bytes(const void* from, void* to, i64 bytes) {
  for_ranges(bytes, 1, [&](i64 first, i64 last) {
    std::memcpy(static_cast<char*>(to) + first, static_cast<const char*>(from) + first, last - first);
  });
}

CpuBackend& instance() {
  static CpuBackend& backend = *new CpuBackend;
  return backend;
}

void lock_allocator() { instance().allocator.mutex.lock(); }
void unlock_allocator() { instance().allocator.mutex.unlock(); }
[[maybe_unused]] const int fork_handler = pthread_atfork(lock_allocator, unlock_allocator, unlock_allocator);

}  // namespace

void CpuBackend::upload(const void* host, const Array& out) { copy_bytes(host, out.data(), out.nbytes()); }

void CpuBackend::download(const Array& x, void* host) { copy_bytes(x.data(), host, x.nbytes()); }

}  // namespace cpu

Backend& cpu_backend() { return cpu::instance(); }

}  // namespace pd
