#include "cpu/mask_words.h"

#include <bit>
#include <cstring>
#include <numeric>

namespace pd::cpu {
namespace {

// A bit for each of 64 bytes that is not zero.
u64 true_bits(const char* bytes) {
  constexpr u64 kLow = 0x7f7f7f7f7f7f7f7f;
  u64 bits = 0;
#pragma GCC unroll 8
  for (int i = 0; i < 64; i += 8) {
    u64 word;
    std::memcpy(&word, bytes + i, 8);
    bits |= ((((word & kLow) + kLow) | word) & ~kLow) * 0x0002040810204081 >> 56 << i;
  }
  return bits;
}

}  // namespace

MaskWords::MaskWords(const Array& mask)
    : count_(ceil_div(mask.numel(), 64)),
      shares_(share_count(mask.numel(), 4 * kGrain)),
      words_(workspace_.take<u64>(count_)),
      starts_(workspace_.take<i64>(shares_ + 1)) {
  const i64 n = mask.numel();
  const char* const bytes = mask.data<char>();
  char rest[64] = {};
  std::memcpy(rest, bytes + n / 64 * 64, n % 64);
  for_shares(shares_, [&](int share) {
    i64 found = 0;
    for (i64 i = start_of(share), last = start_of(share + 1); i < last; ++i) {
      words_[i] = true_bits(i < n / 64 ? bytes + 64 * i : rest);
      found += std::popcount(words_[i]);
    }
    starts_[share + 1] = found;
  });
  starts_[0] = 0;
  std::partial_sum(starts_, starts_ + shares_ + 1, starts_);
}

}  // namespace pd::cpu
