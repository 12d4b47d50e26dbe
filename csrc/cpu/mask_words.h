// A mask as bits, dealt out to threads that each know how many true elements come before their share.
#pragma once

#include "cpu/pool.h"
#include "cpu/workspace.h"

namespace pd::cpu {

class MaskWords {
 public:
  explicit MaskWords(const Array& mask);

  i64 total() const { return starts_[shares_]; }

  // Calls f(words, first, last, before) for runs of words, which have `before` true elements ahead of them.
  template <class F>
  void in_parallel(const F& f) const {
    for_shares(shares_, [&](int share) { f(words_, start_of(share), start_of(share + 1), starts_[share]); });
  }

 private:
  i64 start_of(int share) const { return share_start(count_, share, shares_); }

  Workspace workspace_;
  const i64 count_;
  const int shares_;
  u64* const words_;
  i64* const starts_;
};

}  // namespace pd::cpu
