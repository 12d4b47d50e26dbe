// Puts ops off, so that they can be compiled and run together.
#pragma once

#include "graph/plan.h"

namespace pd {

// A leaf's gradient, as a recording first found it.
struct LeafState {
  explicit LeafState(const Leaf& leaf);

  std::weak_ptr<Storage> sum;
  bool has_sum, zeroed;
};

// From begin() until its last op has run, a graph is its thread's recorder. So nothing can overtake its ops: an op that
// it does not take, or a read of any value, runs them first.
class Graph final : public Recorder, public std::enable_shared_from_this<Graph> {
 public:
  // A graph that is to be `repeated` notes what a Repeater needs.
  explicit Graph(bool repeated = false) : repeated_(repeated) {}

  // Records `body`, and runs what it has recorded, even if it fails.
  static void compiled(const std::function<void()>& body);
  // Runs `body` as eager code, but for its elementwise ops and reductions, which are put off and fused. So an op that
  // checks values still raises where it is called. The thread must not be recording.
  static void fused(const std::function<void()>& body);
  // Whether the thread's last graph ended with the tape on, and has not been followed by a backward pass.
  static inline thread_local bool left_tape = false;
  // A host call holds Python's tensors, so it must run before one of them is given another shape or other memory.
  static void run_host_calls();

  void begin();
  void end();
  bool recording() const { return recording_; }
  const Recording& pending() const { return pending_; }
  // Whether what is pending would run as a plan.
  bool compiles() const { return repeated_ || pending_.is_worth_compiling(); }
  void run() override;
  bool defer(const Op& op, Arrays inputs, Arrays outputs, bool fresh) override;
  void note(Leaf& leaf) override;

 private:
  friend class Repeater;
  void record_and_run(const std::function<void()>& body);
  void retire();

  Recording pending_;
  bool recording_ = false, only_chains_ = false;
  std::shared_ptr<Graph> self_;  // While it is the recorder.

  const bool repeated_;
  bool interrupted_ = false;  // Values were needed while it recorded.
  std::unordered_map<const Leaf*, std::pair<std::weak_ptr<Leaf>, LeafState>> leaves_;
};

// Code outside the core, as an op. When it runs, ops run at once, and the tape and autocast are off.
void host_call(std::string name, std::function<void()> call, Inputs reads, Inputs writes);

}  // namespace pd
