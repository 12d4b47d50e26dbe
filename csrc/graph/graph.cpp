#include "graph/graph.h"

#include "core/trace.h"
#include "ops/chain.h"
#include "ops/ledger.h"
#include "ops/order.h"
#include "ops/segment.h"

namespace pd {
namespace {

// A recording holds on to its inputs, so a longer one is run in parts.
constexpr size_t kMaxOps = 1 << 16;

thread_local trace::Token recording_span = 0;

bool any_shared(Arrays arrays) {
  return std::ranges::any_of(arrays, [](const Array* x) { return *x && x->storage->shared; });
}

bool maps_or_reduces(const Op& op) {
  const char* kind = op.form().kind;
  return kind == MapForm::kKind || kind == kCopyKind || kind == SumForm::kKind || kind == kFoldKind;
}

struct HostCall : Primitive<HostCall> {
  std::string label;
  std::function<void()> call;

  const char* name() const override { return label.c_str(); }
  bool only_moves() const override { return true; }
  bool runs_on_host() const override { return true; }

  void run(Arrays, Arrays out) const override {
    // The write was counted when it was submitted. Ops inside the call must not count it again, later.
    SmallVector<u32, 4> versions;
    for (const Array* x : out) versions.push_back(x->storage->version);
    const Scoped plain(modes(), Modes{.grad = false});
    call();
    for (int i = 0; i < versions.size(); ++i) out[i]->storage->version = versions[i];
  }
};

}  // namespace

void Graph::compiled(const std::function<void()>& body) { std::make_shared<Graph>()->record_and_run(body); }

void Graph::fused(const std::function<void()>& body) {
  const Scoped unchanged(left_tape, left_tape);
  const auto graph = std::make_shared<Graph>();
  graph->only_chains_ = true;
  graph->record_and_run(body);
}

void Graph::record_and_run(const std::function<void()>& body) {
  std::exception_ptr failure;
  begin();
  try {
    body();
  } catch (...) {
    failure = std::current_exception();
  }
  end();
  left_tape = false;
  run();
  if (failure) std::rethrow_exception(failure);
}

void Graph::begin() {
  if (Recorder* other = modes().recorder) {
    const auto* graph = dynamic_cast<Graph*>(other);
    if (!graph || graph->recording_) fail(RuntimeError, "record: this thread is already recording");
    other->run();
  }
  if (self_) fail(RuntimeError, "record: this graph belongs to another thread");
  self_ = shared_from_this();
  modes().recorder = this;
  recording_ = true;
  if (trace::on()) recording_span = trace::begin({trace::Kind::Record, "record"});
}

void Graph::end() {
  trace::end(std::exchange(recording_span, 0));
  recording_ = false;
  left_tape = modes().grad;
  retire();
}

// May destroy the graph.
void Graph::retire() {
  if (recording_ || !pending_.ops.empty() || modes().recorder != this) return;
  modes().recorder = nullptr;
  std::exchange(self_, nullptr);
}

void Graph::run() {
  interrupted_ |= recording_;
  if (pending_.ops.empty()) return;
  if (modes().recorder != this) fail(RuntimeError, "run: a graph runs on the thread that recorded it");
  const std::shared_ptr<Graph> alive = shared_from_this();
  const std::shared_ptr<const Plan> plan = compiles() ? Plan::of(pending_.closed_outline()) : nullptr;
  Recording taken = std::exchange(pending_, {});
  retire();
  const Scoped running(modes().recorder, nullptr);
  plan ? plan->run(std::move(taken.ops), std::move(taken.storages)) : Plan::run_uncompiled(std::move(taken));
}

void Graph::run_host_calls() {
  auto* graph = dynamic_cast<Graph*>(modes().recorder);
  if (graph && graph->pending_.has_host_call()) graph->run();
}

bool Graph::defer(const Op& op, Arrays inputs, Arrays outputs, bool fresh) {
  // Another library may change or read shared memory at any moment.
  if (recording_ && (!only_chains_ || maps_or_reduces(op)) && pending_.ops.size() < kMaxOps && !any_shared(inputs) &&
      !any_shared(outputs)) {
    pending_.append(op, inputs, outputs, fresh);
    return true;
  }
  run();
  return false;
}

LeafState::LeafState(const Leaf& leaf)
    : sum(leaf.sum ? leaf.sum->storage : nullptr), has_sum(leaf.sum), zeroed(leaf.zeroed) {}

void Graph::note(Leaf& leaf) {
  if (!repeated_) return;
  // A leaf that has died may have left its address to this one.
  if (const auto found = leaves_.find(&leaf); found != leaves_.end() && found->second.first.expired())
    leaves_.erase(found);
  leaves_.try_emplace(&leaf, leaf.weak_from_this(), LeafState(leaf));
}

void host_call(std::string name, std::function<void()> call, Inputs reads, Inputs writes) {
  if (!admit_write(name.c_str(), reads, writes)) return;
  std::ranges::for_each(reads, restore_order);
  std::ranges::for_each(writes, restore_order);
  HostCall op;
  op.label = std::move(name);
  op.call = std::move(call);
  const auto shape_only = [](const Tensor& x) { return x->storage->shape_only; };
  const bool has_values = std::ranges::none_of(reads, shape_only) && std::ranges::none_of(writes, shape_only);
  has_values ? write(op, reads, writes) : ledger::note(op, reads, writes);
}

}  // namespace pd
