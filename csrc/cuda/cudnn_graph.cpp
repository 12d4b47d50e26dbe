#include "cuda/cudnn_graph.h"

namespace pd::cuda {
namespace {

// An operand's id is its slot plus one, and the ids of temporaries start here.
constexpr i64 kFirstTemporary = 100;

// A descriptor that is being filled in.
class Draft {
 public:
  explicit Draft(int kind) {
    Handle made;
    check(cudnn_.cudnnBackendCreateDescriptor(kind, &made));
    descriptor_.reset(made);
  }

  template <class T>
  Draft& list(int attribute, int type, const T* values, i64 count) {
    check(cudnn_.cudnnBackendSetAttribute(descriptor_.get(), attribute, type, count, values));
    return *this;
  }
  template <class T>
  Draft& set(int attribute, int type, T value) {
    return list(attribute, type, &value, 1);
  }
  Draft& link(int attribute, Handle other) { return set(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, other); }

  bool accepted() { return cudnn_.cudnnBackendFinalize(descriptor_.get()) == 0; }
  Owned release() { return std::move(descriptor_); }
  Owned finish() {
    check(cudnn_.cudnnBackendFinalize(descriptor_.get()));
    return release();
  }

  // Reads up to `room` values of a finalized descriptor, and returns how many it has.
  i64 get(int attribute, int type, void* values, i64 room) {
    i64 count = 0;
    check(cudnn_.cudnnBackendGetAttribute(descriptor_.get(), attribute, type, room, &count, values));
    return count;
  }

 private:
  void check(int status) const { cudnn_.check(status, "describe an operation"); }

  const Cudnn& cudnn_ = library<Cudnn>();
  Owned descriptor_{nullptr, cudnn_.cudnnBackendDestroyDescriptor};
};

Dims transposed(Dims dims) {
  std::swap(dims[2], dims[3]);
  return dims;
}

}  // namespace

void CudnnPlan::run(Handle handle, std::span<void* const> addresses, Backend& backend) const {
  std::vector<void*> used(ids_.size());
  std::ranges::transform(ids_, used.begin(), [&](i64 id) { return addresses[id - 1]; });
  const Array workspace = Array::empty({workspace_bytes_}, DType::UInt8, backend);
  const Owned pack = Draft(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                         .list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids_.data(), ids_.size())
                         .list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, used.data(), used.size())
                         .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.data())
                         .finish();
  const Cudnn& cudnn = library<Cudnn>();
  cudnn.check(cudnn.cudnnBackendExecute(handle, descriptors_.back().get(), pack.get()), "run an operation");
}

Handle CudnnGraph::keep(Owned descriptor) { return plan_.descriptors_.emplace_back(std::move(descriptor)).get(); }

CudnnGraph::Tensor CudnnGraph::tensor(i64 id, int type, const Dims& shape, const Dims& strides, bool by_value) {
  if (id < kFirstTemporary) plan_.ids_.push_back(id);
  const Handle descriptor = keep(Draft(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                                     .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
                                     .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
                                     .list(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape.begin(), 4)
                                     .list(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides.begin(), 4)
                                     .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, i64(16))
                                     .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= kFirstTemporary)
                                     .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, by_value)
                                     .finish());
  return {descriptor, shape, strides};
}

CudnnGraph::Tensor CudnnGraph::operand(int slot, int type, const Dims& shape, const Dims& strides) {
  return tensor(slot + 1, type, shape, strides, false);
}

CudnnGraph::Tensor CudnnGraph::scalar(int slot) {
  return tensor(slot + 1, CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1}, true);
}

CudnnGraph::Tensor CudnnGraph::temporary(const Dims& shape, int type) {
  return tensor(kFirstTemporary + temporaries_++, type, shape, contiguous_strides(shape), false);
}

CudnnGraph::Tensor CudnnGraph::pointwise(int mode, std::initializer_list<Tensor> inputs, const Tensor& out, int compute,
                                         i64 axis) {
  Draft function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR), operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, compute);
  if (axis >= 0) function.set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis);
  operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, keep(function.finish()));
  constexpr int kPorts[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                            CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  for (const int* port = kPorts; const Tensor& input : inputs) operation.link(*port++, input.descriptor);
  operations_.push_back(keep(operation.link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out.descriptor).finish()));
  return out;
}

CudnnGraph::Tensor CudnnGraph::reduce(int mode, const Tensor& x, const Tensor& out) {
  const Handle function = keep(Draft(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                   .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, mode)
                                   .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                   .finish());
  operations_.push_back(keep(Draft(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                                 .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, function)
                                 .link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, out.descriptor)
                                 .finish()));
  return out;
}

CudnnGraph::Tensor CudnnGraph::matmul(const Tensor& a, const Tensor& b, const Tensor& out) {
  const Handle function = keep(Draft(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                                   .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                   .finish());
  operations_.push_back(keep(Draft(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, function)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, out.descriptor)
                                 .finish()));
  return out;
}

CudnnGraph::Tensor CudnnGraph::apply(int mode, std::initializer_list<Tensor> inputs) {
  return pointwise(mode, inputs, temporary(inputs.begin()->shape));
}

CudnnGraph::Tensor CudnnGraph::matmul(const Tensor& a, const Tensor& b) {
  return matmul(a, b, temporary({a.shape[0], a.shape[1], a.shape[2], b.shape[3]}));
}

CudnnGraph::Tensor CudnnGraph::transpose(const Tensor& x, int type) {
  const Tensor out = tensor(kFirstTemporary + temporaries_++, type, transposed(x.shape), transposed(x.strides), false);
  operations_.push_back(keep(Draft(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                                 .link(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, out.descriptor)
                                 .finish()));
  return out;
}

std::optional<CudnnPlan> CudnnGraph::plan(Handle handle, i64 max_workspace) && {
  Draft graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR), heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .list(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_.data(), operations_.size());
  if (!graph.accepted()) return {};
  heuristic.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, keep(graph.release()))
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
  if (!heuristic.accepted()) return {};

  std::vector<Handle> engines(heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0));
  if (engines.empty()) return {};
  for (Handle& engine : engines) engine = keep(Draft(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).release());
  engines.resize(
      heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, engines.data(), engines.size()));
  for (const Handle engine : engines) {
    Draft candidate(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    if (!candidate.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine).accepted()) continue;
    candidate.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &plan_.workspace_bytes_, 1);
    if (plan_.workspace_bytes_ > max_workspace) continue;
    keep(candidate.release());
    return std::move(plan_);
  }
  return {};
}

}  // namespace pd::cuda
