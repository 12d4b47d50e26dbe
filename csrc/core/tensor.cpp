#include "core/tensor.h"

namespace pd {

namespace {
std::atomic<u64> nodes_made;
}

Node::Node() : order(nodes_made.fetch_add(1, std::memory_order_relaxed)) {}

// A tape can be a chain of millions of nodes, which would overflow the stack if each destroyed the next. So the
// outermost destructor takes them over, and destroys them one by one.
Node::~Node() {
  using Orphans = SmallVector<std::shared_ptr<Node>, 8>;
  static thread_local Orphans* outermost = nullptr;
  Orphans mine;
  Orphans& orphans = outermost ? *outermost : mine;
  for (Edge& edge : inputs) {
    if (edge.node.use_count() == 1) orphans.push_back(std::move(edge.node));
    edge.node.reset();
  }
  if (mine.empty()) return;
  outermost = &mine;
  while (!mine.empty()) mine.pop_back();
  outermost = nullptr;
}

}  // namespace pd
