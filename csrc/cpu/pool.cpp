#include "cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace pd::cpu {
namespace {

using namespace std::chrono_literals;

// Waking a sleeper costs tens of microseconds, which is longer than most gaps between kernels. So a waiter first spins,
// then offers its core to any other thread that can run, and only then sleeps.
constexpr auto kSpinTime = 5us, kYieldTime = 300us;

template <class Ready>
bool becomes_soon(const Ready& ready) {
  if (ready()) return true;
  for (const auto start = std::chrono::steady_clock::now();;) {
    for (int i = 0; i < 16; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kYieldTime) return false;
    if (waited > kSpinTime) sched_yield();
  }
}

struct Job {
  void (*run)(const void*, int);
  const void* context;

  std::exception_ptr attempt(int share) const {
    try {
      run(context, share);
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }
};

class alignas(128) Worker {
 public:
  explicit Worker(int share) : share_(share) {
    // Signals belong to the program's own threads. If the thread cannot start, callers run its shares.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, nullptr, serve, this) == 0) {
      pthread_setname_np(thread, "paddle_dist cpu");
      pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void offer(const Job& job) {
    job_ = job;
    enter(Offered);
  }

  void run_here_unless_taken() {
    if (take(Idle)) error_ = job_.attempt(share_);
  }

  std::exception_ptr finish() {
    await(Idle);
    return error_ ? std::exchange(error_, nullptr) : nullptr;
  }

 private:
  enum State { Idle, Offered, Running };

  static void* serve(void* self) {
    for (Worker& worker = *static_cast<Worker*>(self);;) {
      worker.await(Offered);
      if (!worker.take(Running)) continue;
      worker.error_ = worker.job_.attempt(worker.share_);
      worker.enter(Idle);
    }
  }

  bool take(State next) {
    State expected = Offered;
    return state_ == Offered && state_.compare_exchange_strong(expected, next);
  }

  void enter(State state) {
    state_ = state;
    if (sleepers_[state] == 0) return;
    {
      const std::lock_guard sleeper_is_waiting(mutex_);
    }
    changed_.notify_all();
  }

  void await(State state) {
    const auto ready = [&] { return state_ == state; };
    // Any wake-up starts the spinning anew: an offer that was taken back is a sign of more to come.
    while (!becomes_soon(ready)) {
      std::unique_lock lock(mutex_);
      ++sleepers_[state];
      if (!ready()) changed_.wait(lock);
      --sleepers_[state];
    }
  }

  std::atomic<State> state_ = Idle;
  std::atomic<int> sleepers_[2] = {};  // By the state that they wait for.
  Job job_;
  std::exception_ptr error_;
  const int share_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

std::atomic<bool> in_use = false;
// Guarded by in_use. Never destroyed, since its threads never end.
std::deque<Worker>* workers = nullptr;

// A forked child has none of the threads, so it starts its own when it needs them.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  workers = nullptr;
  in_use = false;
});

}  // namespace

void run_shares(int shares, void (*run)(const void*, int), const void* context) {
  // A second caller does its own work: the cores are taken, and the same shares give the same bits on any thread.
  if (in_use.exchange(true, std::memory_order_acquire)) {
    for (int share = 0; share < shares; ++share) run(context, share);
    return;
  }
  struct Release {
    ~Release() { in_use.store(false, std::memory_order_release); }
  } release;

  if (!workers) workers = new std::deque<Worker>;
  while (std::ssize(*workers) < shares - 1) workers->emplace_back(workers->size() + 1);

  const Job job{run, context};
  for (int i = 0; i < shares - 1; ++i) (*workers)[i].offer(job);
  std::exception_ptr first_error = job.attempt(0);
  for (int i = 0; i < shares - 1; ++i) (*workers)[i].run_here_unless_taken();
  for (int i = 0; i < shares - 1; ++i) {
    const std::exception_ptr error = (*workers)[i].finish();
    if (!first_error) first_error = error;
  }
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace pd::cpu
