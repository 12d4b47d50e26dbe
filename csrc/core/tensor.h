// A tensor is an array with a place in the tape: the graph of nodes that backward walks.
#pragma once

#include <mutex>
#include <vector>

#include "core/array.h"
#include "core/small_vector.h"

namespace pd {

struct TensorData;
class Node;
struct Leaf;

// A shared handle. Null stands for an optional operand that was left out, or a gradient of zero.
class Tensor {
 public:
  Tensor() = default;
  // A new tensor with no history.
  explicit Tensor(const Array& array);

  explicit operator bool() const { return data_ != nullptr; }
  TensorData* operator->() const { return data_.get(); }
  TensorData& operator*() const { return *data_; }
  TensorData* get() const { return data_.get(); }
  bool only_handle() const { return data_.use_count() == 1; }

 private:
  std::shared_ptr<TensorData> data_;
};

// Where a gradient goes: to the node that made the tensor, as the gradient of its output `index`.
struct Edge {
  std::shared_ptr<Node> node;
  int index = 0;

  explicit operator bool() const { return node != nullptr; }
};

struct TensorData : Array {
  explicit TensorData(const Array& array) : Array(array) {}

  // Read these two through needs_grad() and edge_of() in ops/tape.h, which first bring a view up to date.
  bool requires_grad = false;
  Edge history;                // Null for a leaf.
  std::shared_ptr<Leaf> leaf;  // Holds `grad`. Made on first use.

  // A view's base is the tensor that owns the storage, never another view. An in-place write that is taped rewrites the
  // base's history and counts up its `rewrites`; a view whose own count lags behind derives its history again.
  Tensor base;
  u32 rewrites = 0;
  bool opaque = false;  // A view that came out of a user's function, so that its history cannot be derived again.

  bool reordered = false;    // It is dense but not row-major, which users must not see; see ops/order.h.
  int segment = -1;          // The pipeline segment that alone has its values; see ops/segment.h.
  bool weak = false;         // A Python number: 0-d, on the CPU, and it does not widen a tensor of its own kind.
  bool is_gradient = false;  // What `x.grad` gives: a leaf that, unlike others, may be written in place, off the tape.
  void* wrapper = nullptr;   // The Python object, while there is one.
};

inline Tensor::Tensor(const Array& array) : data_(std::make_shared<TensorData>(array)) {}

// Counts the changes to models that are not ops: other memory for a parameter, a new hook, a frozen weight. What was
// recorded before one cannot be repeated after it.
inline std::atomic<u64> rearrangements;

// User code that backward calls.
struct Hook {
  virtual ~Hook() = default;
  // Returns the gradient to go on with. A hook that is only told of an event gets and gives null.
  virtual Tensor operator()(Tensor grad) = 0;
};
using Hooks = std::vector<std::shared_ptr<Hook>>;

// One output of a node. The engine gives every gradient that arrives this shape, dtype and device.
struct Slot {
  explicit Slot(const Array& like) : shape(like.shape), dtype(like.dtype), backend(&like.backend()) {}

  Dims shape;
  DType dtype;
  bool any_dtype = false;  // Its node takes a gradient in whatever dtype it arrives.
  Backend* backend;
  Hooks hooks;
  std::weak_ptr<Leaf> retained;  // Where retain_grads() wants a copy.
};

class Node {
 public:
  // A node must be made after the nodes of its inputs.
  Node();
  virtual ~Node();

  virtual const char* name() const = 0;
  // Sets results[i] wherever needs[i]. At least one of `grads` is not null.
  virtual void backward(const std::shared_ptr<Node>& self, std::span<Tensor> grads, std::span<const bool> needs,
                        std::span<Tensor> results) = 0;
  // Frees what was saved for backward.
  virtual void release() {}

  SmallVector<Edge, 3> inputs;
  SmallVector<Slot, 1> outputs;
  const u64 order;
  bool is_leaf = false;
  std::recursive_mutex mutex;  // Passes on several threads can meet at one node.
};

inline Slot& slot_of(const Edge& edge) { return edge.node->outputs[edge.index]; }

// The end of a path through the tape. It does not point back at its tensor, so the two form no cycle. Its fields are
// managed by autograd/leaf.h.
struct Leaf final : Node, std::enable_shared_from_this<Leaf> {
  explicit Leaf(const Array& like) {
    outputs.push_back(like);
    is_leaf = true;
  }
  const char* name() const override { return "leaf"; }
  void backward(const std::shared_ptr<Node>&, std::span<Tensor>, std::span<const bool>, std::span<Tensor>) override {}

  Tensor sum;      // The gradient, in the leaf's dtype or, for a 16-bit leaf, maybe in float32.
  Tensor rounded;  // What users were shown of a float32 `sum`.
  u32 sum_version = 0, rounded_version = 0;  // As they were when the two last agreed.
  Tensor buffer;                             // Where `sum` must live, if anywhere.
  bool zeroed = false;                       // `sum` is null, and reads as zeros.
  Hooks accumulated;
};

}  // namespace pd
