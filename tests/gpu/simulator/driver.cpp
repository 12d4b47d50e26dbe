// libcuda.so.1 for one small GPU that lives in host memory. Work is done as it is queued. A block's threads are fibers,
// which give way to each other at barriers and shuffles.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#define SIMULATED_DRIVER
#include "builtins.h"
#include "capture.h"

Index threadIdx, blockIdx, gridDim;

struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};

struct CUfunc_st {
  void (*run)(void*);
  size_t params_size;
};
struct CUgraph_st {
  std::vector<std::function<int()>> nodes;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  CUgraph capture;
  CUgraphNode last;  // Nodes are numbered from one.
};

namespace {

constexpr unsigned kMaxThreads = 256, kStackBytes = 256 << 10;
constexpr size_t kMemory = size_t(1) << 30;

std::mutex mutex;
thread_local CUcontext current;
const auto kContext = reinterpret_cast<CUcontext>(1);
std::map<CUdeviceptr, size_t> allocations;
size_t used;

struct Barrier {
  unsigned members, arrived, generation;

  void open_if_full() {
    if (arrived == members) arrived = 0, ++generation;
  }
};

// Where a fiber goes on. swapcontext() would make a system call at each switch, and take most of the tests' time.
using Place = void* [5];

[[noreturn, gnu::noinline]] void go_to(Place& place) { __builtin_longjmp(place, 1); }

[[gnu::noinline]] void switch_fibers(Place& from, Place& to) {
  if (!__builtin_setjmp(from)) go_to(to);
}

// The block that is running.
struct {
  void (*kernel)(void*);
  void* params;
  unsigned threads, started;
  Barrier all, warps[kMaxThreads / 32];
  char mail[2][kMaxThreads][8];
  bool made[kMaxThreads];
  Place scheduler, starts[kMaxThreads], fibers[kMaxThreads];
  struct Waiting {
    Barrier* barrier;
    unsigned generation;
  } waiting[kMaxThreads];
  alignas(64) char stacks[kMaxThreads][kStackBytes];
} block;

void wait_at(Barrier& barrier) {
  const unsigned thread = threadIdx.x;
  block.waiting[thread] = {&barrier, barrier.generation};
  ++barrier.arrived;
  barrier.open_if_full();
  switch_fibers(block.fibers[thread], block.scheduler);
}

// One fiber runs thread after thread, until one of them has to wait.
[[gnu::noinline]] void run_threads() {
  for (unsigned thread = block.started; thread == block.started && thread < block.threads; ++thread) {
    threadIdx.x = block.started++;
    block.kernel(block.params);
    for (Barrier* barrier : {&block.all, &block.warps[thread / 32]}) --barrier->members, barrier->open_if_full();
  }
}

// This stays at the bottom of its stack for good, so the fiber can be started again and again.
void await_starts() {
  if (__builtin_setjmp(block.starts[block.started])) run_threads();
  go_to(block.scheduler);
}

[[gnu::noinline]] void make_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = block.stacks[block.started], .ss_size = kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, await_starts, 0);
  if (!__builtin_setjmp(block.scheduler)) setcontext(&context);
}

bool run_block() {
  block.started = 0;
  block.all = {block.threads};
  for (Barrier& warp : block.warps) warp = {32};
  while (block.started < block.threads) {
    if (!std::exchange(block.made[block.started], true)) make_fiber();
    switch_fibers(block.scheduler, block.starts[block.started]);
  }
  // Each warp runs as far ahead as it can, which is how a missing barrier shows.
  for (bool moved = true; moved;) {
    moved = false;
    for (unsigned warp = 0; warp < block.threads / 32; ++warp) {
      bool warp_moved = false;
      for (unsigned thread = 32 * warp; thread < 32 * warp + 32; ++thread) {
        auto& [barrier, generation] = block.waiting[thread];
        if (!barrier || barrier->generation == generation) continue;
        barrier = nullptr;
        threadIdx.x = thread;
        switch_fibers(block.scheduler, block.fibers[thread]);
        moved = warp_moved = true;
      }
      warp -= warp_moved;
    }
  }
  return block.all.members == 0;
}

CUresult in_context() { return current == kContext ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }

template <class T, class Value>
CUresult give(T* out, Value value) {
  *out = T(value);
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t bytes) {
  memcpy(to, from, bytes);
  return in_context();
}

}  // namespace

void __syncthreads() { wait_at(block.all); }

void swap_with_lane(void* value, size_t bytes, int gap) {
  const unsigned thread = threadIdx.x;
  Barrier& warp = block.warps[thread / 32];
  if (warp.members != 32) {
    fprintf(stderr, "a warp shuffles after some of its threads have left\n");
    abort();
  }
  auto& mail = block.mail[warp.generation % 2];
  memcpy(mail[thread], value, bytes);
  wait_at(warp);
  memcpy(value, mail[thread ^ gap], bytes);
}

int on_stream(void* handle, std::function<int()> work) {
  const auto stream = static_cast<CUstream>(handle);
  if (!stream->capture) return work();
  stream->capture->nodes.push_back(std::move(work));
  stream->last = reinterpret_cast<CUgraphNode>(stream->capture->nodes.size());
  return CUDA_SUCCESS;
}

static std::function<int()> launch_of(CUfunction function, Index blocks, unsigned threads, void** params) {
  const char* first = static_cast<char*>(params[0]);
  return [=, copy = std::vector(first, first + function->params_size)]() mutable {
    if (blocks.x == 0 || blocks.y == 0 || blocks.y > 65535 || threads > kMaxThreads) return CUDA_ERROR_INVALID_VALUE;
    const std::lock_guard lock(mutex);
    block.kernel = function->run;
    block.params = copy.data();
    block.threads = threads;
    gridDim = blocks;
    for (blockIdx.y = 0; blockIdx.y < blocks.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) {
        if (!run_block()) return CUDA_ERROR_LAUNCH_TIMEOUT;
      }
    }
    return in_context();
  };
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** params, void**) {
  return CUresult(
      on_stream(config->hStream, launch_of(function, {config->gridDimX, config->gridDimY}, config->blockDimX, params)));
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return stream->capture ? CUDA_ERROR_ILLEGAL_STATE : give(&stream->capture, new CUgraph_st);
}
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                const CUgraphNode** last, const CUgraphEdgeData**, size_t* count) {
  return give(last, &stream->last), give(count, 1);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = stream->capture;
  stream->capture = nullptr;
  return getenv("SIMULATOR_REFUSES_GRAPHS") ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : in_context();
}
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return give(executable, new CUgraphExec_st{*graph});
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* to) {
  executable->nodes.at(reinterpret_cast<size_t>(node) - 1) =
      launch_of(to->func, {to->gridDimX, to->gridDimY}, to->blockDimX, to->kernelParams);
  return in_context();
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream) {
  for (const auto& node : executable->nodes) {
    if (const int status = node()) return CUresult(status);
  }
  return in_context();
}
CUresult cuGraphExecDestroy(CUgraphExec executable) { return delete executable, CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }

// The simulated NVRTC's image is a size, and then a shared library of that size.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  size_t size;
  memcpy(&size, image, sizeof size);
  char path[] = "/tmp/simulated-module-XXXXXX";
  const int file = mkstemp(path);
  const bool written = write(file, static_cast<const char*>(image) + sizeof size, size) == ssize_t(size);
  *module = written ? static_cast<CUmodule>(dlopen(path, RTLD_NOW)) : nullptr;
  close(file);
  unlink(path);
  return *module ? in_context() : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (!dlsym(module, name)) return CUDA_ERROR_NOT_FOUND;
  return give(function, new CUfunc_st{reinterpret_cast<void (*)(void*)>(dlsym(module, "simulated_entry")),
                                      *static_cast<size_t*>(dlsym(module, "simulated_params_size"))});
}
CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t*, CUmodule module, const char* name) {
  return give(address, dlsym(module, name));
}

// New memory reads as NaN.
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const std::lock_guard lock(mutex);
  if (bytes > kMemory - used) return CUDA_ERROR_OUT_OF_MEMORY;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  give(address, memset(data, 0xff, std::min<size_t>(bytes, 20 << 20)));
  used += allocations[*address] = bytes;
  return in_context();
}
CUresult cuMemFree(CUdeviceptr address) {
  const std::lock_guard lock(mutex);
  const auto allocation = allocations.extract(address);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  munmap(reinterpret_cast<void*>(address), allocation.mapped());
  used -= allocation.mapped();
  return in_context();
}
CUresult cuMemGetInfo(size_t* free, size_t* total) { return give(free, kMemory - used), give(total, kMemory); }
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) { return give(address, malloc(bytes)), in_context(); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  return copy(reinterpret_cast<void*>(to), from, bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  return copy(to, reinterpret_cast<void*>(from), bytes);
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream) {
  while (count--) reinterpret_cast<unsigned*>(to)[count] = value;
  return in_context();
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const std::map<CUdevice_attribute, int> known = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
                                                   {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
                                                   {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2}};
  return give(value, known.at(attribute));
}
CUresult cuInit(unsigned) {
  return getenv("SIMULATOR_INIT_ERROR") ? CUresult(atoi(getenv("SIMULATOR_INIT_ERROR"))) : CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) { return give(version, 13000); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "refused by the simulator"); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int index) { return give(device, index); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return snprintf(name, size, "Simulator"), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t* total, CUdevice) { return give(total, kMemory); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give(context, kContext); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&current, context); }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, new CUstream_st()), in_context(); }
CUresult cuStreamSynchronize(CUstream) { return in_context(); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return in_context(); }
CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, new CUevent_st), in_context(); }
CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream) { return event->time = std::chrono::steady_clock::now(), in_context(); }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return give(milliseconds, std::chrono::duration<double, std::milli>(end->time - start->time).count());
}
