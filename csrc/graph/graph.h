// A recording: ops whose shapes and tape are settled, but whose kernels have not run.
#pragma once

#include <deque>

#include "ops/op.h"

namespace pd {

// From begin() until its last node has run, a graph is its thread's recorder. So nothing can overtake its nodes: an op
// that it does not take, or a read of any value, runs them first.
class Graph final : public Recorder, public std::enable_shared_from_this<Graph> {
 public:
  struct Step {
    std::shared_ptr<const Op> op;
    std::vector<Array> inputs, outputs;
    bool fresh;  // The outputs are new, rather than written in place.
  };

  void begin();
  void end();
  const std::deque<Step>& pending() const { return steps_; }
  void run_next();
  void run() override;
  bool defer(const Op& op, Arrays inputs, Arrays outputs, bool fresh) override;

 private:
  void retire();

  std::deque<Step> steps_;
  bool recording_ = false;
  std::shared_ptr<Graph> self_;  // While it is the recorder.
};

// Code outside the core, as a node. When it runs, ops run at once, and the tape and autocast are off.
void host_call(std::string name, std::function<void()> call, Inputs reads, Inputs writes);

}  // namespace pd
