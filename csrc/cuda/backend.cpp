#include "core/backend.h"

namespace pd {

int gpu_count() { return 0; }

Backend& gpu_backend(int index) {
  fail(RuntimeError, "gpu:", index, " was asked for, but this build has no GPU backend");
}

CudaInfo cuda_info() { return {}; }

}  // namespace pd
