// cuDNN's graphs of operations, through its C interface.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/backend.h"
#include "cuda/libraries.h"

namespace pd::cuda {

class CudnnPlan {
 public:
  // `addresses` has one entry for each slot of the graph's operands, whether the graph uses it or not.
  void run(Handle handle, std::span<void* const> addresses, Backend& backend) const;

 private:
  friend class CudnnGraph;
  std::vector<Owned> descriptors_;  // The plan is the last.
  std::vector<i64> ids_;
  i64 workspace_bytes_ = 0;
};

class CudnnGraph {
 public:
  // It has four axes. One that is no operand is virtual: it never reaches memory.
  struct Tensor {
    Handle descriptor;
    Dims shape, strides;
  };

  // Operands, whose addresses come at `slot` when the plan runs. A scalar is one float32 in host memory.
  Tensor operand(int slot, int type, const Dims& shape, const Dims& strides);
  Tensor scalar(int slot);
  Tensor temporary(const Dims& shape, int type = CUDNN_DATA_FLOAT);

  // Each of these returns its `out`.
  Tensor pointwise(int mode, std::initializer_list<Tensor> inputs, const Tensor& out, int compute = CUDNN_DATA_FLOAT,
                   i64 axis = -1);
  Tensor reduce(int mode, const Tensor& x, const Tensor& out);
  Tensor matmul(const Tensor& a, const Tensor& b, const Tensor& out);

  // These make a temporary for the result.
  Tensor apply(int mode, std::initializer_list<Tensor> inputs);
  Tensor matmul(const Tensor& a, const Tensor& b);
  // Swaps the last two axes.
  Tensor transpose(const Tensor& x, int type);

  // The best engine for the graph that needs no more workspace than `max_workspace`, if there is one.
  std::optional<CudnnPlan> plan(Handle handle, i64 max_workspace) &&;

 private:
  Tensor tensor(i64 id, int type, const Dims& shape, const Dims& strides, bool by_value);
  Handle keep(Owned descriptor);

  CudnnPlan plan_;
  std::vector<Handle> operations_;
  i64 temporaries_ = 0;
};

}  // namespace pd::cuda
