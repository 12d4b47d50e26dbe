// Sorting, on integer keys and without branches on them: short rows by ranks, and long ones by radix.
#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "cpu/backend.h"
#include "cpu/block.h"
#include "cpu/pool.h"

namespace pd::cpu {
namespace {

template <class Key>
struct Entries {
  Key *keys, *places;

  Entries from(i64 first) const { return {keys + first, places + first}; }
};

template <class Key>
void sort_by_insertion(Entries<Key> entries, i64 count) {
  const auto [keys, places] = entries;
  for (i64 i = 1; i < count; ++i) {
    const Key key = keys[i], place = places[i];
    i64 at = i;
    for (; at > 0 && keys[at - 1] > key; --at) keys[at] = keys[at - 1], places[at] = places[at - 1];
    keys[at] = key, places[at] = place;
  }
}

// Sorts by the leading bytes that tell keys apart, and then the few runs that those leave tied.
template <class Key, int kDigits = 4>
void sort_by_radix(const Entries<Key> entries, const Entries<Key> spare, i64 count) {
  using Bits = std::make_unsigned_t<Key>;
  // Counted from the least key, small integers of either sign have few digits.
  Key least = entries.keys[0], most = least;
  for (i64 i = 0; i < count; ++i) least = std::min(least, entries.keys[i]), most = std::max(most, entries.keys[i]);
  if (least == most) return;
  const int width = std::bit_width(Bits(Bits(most) - Bits(least)));
  const int dropped = sizeof(Key) > kDigits ? std::max(width - 8 * kDigits, 0) : 0;
  const int digits = ceil_div(width - dropped, 8);
  const auto lead = [least, dropped](Key key) { return u32((Bits(key) - Bits(least)) >> dropped); };
  const auto digit = [lead](Key key, int at) { return u8(lead(key) >> 8 * at); };
  Bits starts[kDigits][256] = {};
  for (i64 i = 0; i < count; ++i) {
    const Key key = entries.keys[i];
#pragma GCC unroll 4
    for (int at = 0; at < kDigits; ++at) {
      if (at < digits) ++starts[at][digit(key, at)];
    }
  }
  Entries<Key> from = entries, to = spare;
  for (int at = 0; at < digits; ++at) {
    Bits* const next = starts[at];
    if (i64(next[digit(from.keys[0], at)]) == count) continue;
    std::exclusive_scan(next, next + 256, next, Bits(0));
    for (i64 i = 0; i < count; ++i) {
      const Key key = from.keys[i];
      const Bits slot = next[digit(key, at)]++;
      to.keys[slot] = key;
      to.places[slot] = from.places[i];
    }
    std::swap(from, to);
  }
  if (from.keys != entries.keys) {
    if (dropped) std::copy_n(from.keys, count, entries.keys);
    std::copy_n(from.places, count, entries.places);
  }
  for (i64 first = 0, last; dropped && first < count; first = last) {
    for (last = first + 1; last < count && lead(entries.keys[last]) == lead(entries.keys[first]);) ++last;
    if (last - first == 1) continue;
    if (last - first <= 48)
      sort_by_insertion(entries.from(first), last - first);
    else
      sort_by_radix(entries.from(first), spare, last - first);
  }
}

// Finds the first k of n keys, for one row after another.
template <class Key>
class Sorter {
 public:
  Sorter(i64 n, i64 k) : n_(n), k_(k), keys_(take()), places_(take()), spare_keys_(take()), spare_places_(take()) {}

  // Where the row's first k elements are.
  const Key* order(const void* row, DType dtype, bool descending) {
    loops_.make[int(dtype)](row, n_, descending, keys_);
    // Each column's least key is one of the row's, so the k-th of those rules out all keys beyond it: nearly all.
    const i64 columns = round_up(2 * k_, 16);
    if (3 * columns <= n_) {
      sort(loops_.keep_up_to(keys_, n_, kth_least_of(columns), k_, places_));
    } else {
      std::iota(places_, places_ + n_, Key(0));
      sort(n_);
    }
    return places_;
  }

 private:
  Key* take() { return workspace_.take<Key>(n_ + kKeyPadding); }

  Key kth_least_of(i64 columns) {
    loops_.least_of_columns(keys_, n_ / columns, columns, spare_keys_);
    if (columns > loops_.rank_limit) {
      std::nth_element(spare_keys_, spare_keys_ + k_ - 1, spare_keys_ + columns);
      return spare_keys_[k_ - 1];
    }
    loops_.rank(spare_keys_, columns, spare_places_);
    for (i64 i = 0; i < columns; ++i) places_[spare_places_[i]] = spare_keys_[i];
    return places_[k_ - 1];
  }

  // Puts the first `count` places in the order of their keys.
  void sort(i64 count) {
    const auto by_radix = count <= 256 ? sort_by_radix<Key, 2> : sort_by_radix<Key, 4>;
    if (count > loops_.rank_limit) return by_radix({keys_, places_}, {spare_keys_, spare_places_}, count);
    loops_.rank(keys_, count, spare_keys_);
    for (i64 i = 0; i < count; ++i) spare_places_[spare_keys_[i]] = places_[i];
    std::swap(places_, spare_places_);
  }

  const KeyLoops<Key>& loops_ = loops();
  const i64 n_, k_;
  Workspace workspace_;
  Key *keys_, *places_, *spare_keys_, *spare_places_;
};

template <class Item>
void pick(const char* row, const i64* places, i64 k, char* out) {
  for (i64 i = 0; i < k; ++i) std::memcpy(out + i * sizeof(Item), row + places[i] * sizeof(Item), sizeof(Item));
}

void pick_values(const char* row, i64 size, const i64* places, i64 k, char* out) {
  (size == 1 ? pick<u8> : (size == 2 ? pick<u16> : (size == 4 ? pick<u32> : pick<u64>)))(row, places, k, out);
}

// Rows from this length on outgrow the cache.
constexpr i64 kLongRow = 1 << 15;

// Sorts a long row: one pass deals it into buckets by the keys' leading bits, and each bucket is then sorted in the
// cache. Threads share both steps.
template <class Key>
class LongSorter {
 public:
  LongSorter(const char* row, i64 n, DType dtype, bool descending, int shares)
      : row_(row), n_(n), dtype_(dtype), descending_(descending), shares_(shares) {}

  // Of the first k elements. `values` may be null.
  void write(i64 k, i64* places, char* values) {
    measure();
    deal(cut());
    const i64 size = item_size(dtype_);
    std::atomic<size_t> next = 0;
    for_shares(shares_, [&](int) {
      for (size_t bucket; (bucket = next++) + 1 < bounds_.size() && bounds_[bucket] < k;) {
        const i64 first = bounds_[bucket], count = bounds_[bucket + 1] - first, wanted = std::min(count, k - first);
        Workspace workspace;
        const Entries<Key> spare{workspace.take<Key>(count), workspace.take<Key>(count)};
        (count <= 8 * kBucket ? sort_by_radix<Key, 2> : sort_by_radix<Key, 4>)(dealt_.from(first), spare, count);
        std::copy_n(dealt_.places + first, wanted, places + first);
        if (values) pick_values(row_, size, places + first, wanted, values + first * size);
      }
    });
  }

 private:
  using Bits = std::make_unsigned_t<Key>;
  static constexpr i64 kBucket = 2048, kMostBuckets = 1024;

  // Calls f(keys, place, count) on runs of a share. Making the keys again is cheaper than storing them.
  template <class F>
  void for_keys(int share, const F& f) const {
    constexpr i64 kRun = 2048;
    Key keys[kRun];
    for (i64 at = share_start(n_, share, shares_), end = share_start(n_, share + 1, shares_); at < end; at += kRun) {
      const i64 count = std::min(kRun, end - at);
      static_cast<const KeyLoops<Key>&>(loops()).make[int(dtype_)](row_ + at * item_size(dtype_), count, descending_,
                                                                   keys);
      f(keys, at, count);
    }
  }

  // Chooses the leading bits.
  void measure() {
    std::vector<Key> lows(shares_, std::numeric_limits<Key>::max()), highs(shares_, std::numeric_limits<Key>::min());
    const TypedLoops<Key>& typed = loops();
    for_shares(shares_, [&](int share) {
      for_keys(share, [&](const Key* keys, i64, i64 count) {
        Key low, high;
        typed.folds[int(Fold::Min)].rows(keys, 1, count, &low);
        typed.folds[int(Fold::Max)].rows(keys, 1, count, &high);
        if (low < lows[share]) lows[share] = low;
        if (high > highs[share]) highs[share] = high;
      });
    });
    least_ = std::ranges::min(lows);
    const Bits span = Bits(std::ranges::max(highs)) - Bits(least_);
    dropped_ = std::max(int(std::bit_width(span)) - std::min(int(std::bit_width(u64(n_))) - 3, 16), 0);
    leads_ = (span >> dropped_) + 1;
  }

  auto lead() const {
    return [least = Bits(least_), dropped = dropped_](Key key) { return (Bits(key) - least) >> dropped; };
  }

  // Joins neighbouring leads into buckets of about one size. It gives where each share starts in each bucket.
  std::vector<std::vector<i64>> cut() {
    Bits* const counts = workspace_.take<Bits>(shares_ * leads_);
    for_shares(shares_, [&](int share) {
      Bits* const own = counts + share * leads_;
      std::fill_n(own, leads_, 0);
      for_keys(share, [own, lead = lead()](const Key* keys, i64, i64 count) {
        for (i64 i = 0; i < count; ++i) ++own[lead(keys[i])];
      });
    });
    std::vector<std::vector<i64>> starts(shares_);
    std::vector<i64> sizes(shares_);
    bucket_of_ = workspace_.take<u16>(leads_);
    // Where leads are whole keys, a bucket with one lead needs no sorting.
    const i64 enough = std::max(dropped_ ? kBucket : kBucket / 8, n_ / kMostBuckets / (dropped_ ? 1 : 2));
    for (i64 lead = 0, size = 0; lead < leads_; ++lead) {
      bucket_of_[lead] = bounds_.size() - 1;
      for (int share = 0; share < shares_; ++share)
        sizes[share] += counts[share * leads_ + lead], size += counts[share * leads_ + lead];
      if (size < enough && lead + 1 < leads_) continue;
      i64 end = bounds_.back();
      for (int share = 0; share < shares_; ++share) starts[share].push_back(end), end += std::exchange(sizes[share], 0);
      bounds_.push_back(end);
      size = 0;
    }
    return starts;
  }

  void deal(std::vector<std::vector<i64>> starts) {
    dealt_ = {workspace_.take<Key>(n_), workspace_.take<Key>(n_)};
    for_shares(shares_, [&](int share) {
      for_keys(share, [next = starts[share].data(), to = dealt_, buckets = bucket_of_, lead = lead()](
                          const Key* keys, i64 at, i64 count) {
        for (i64 i = 0; i < count; ++i) {
          const Key key = keys[i];
          const i64 slot = next[buckets[lead(key)]]++;
          // The processor cannot follow so many streams of writes.
          __builtin_prefetch(to.keys + slot + 64 / sizeof(Key), 1),
              __builtin_prefetch(to.places + slot + 64 / sizeof(Key), 1);
          to.keys[slot] = key, to.places[slot] = at + i;
        }
      });
    });
  }

  const char* const row_;
  const i64 n_;
  const DType dtype_;
  const bool descending_;
  const int shares_;
  Workspace workspace_;
  Key least_;
  int dropped_;
  i64 leads_;
  u16* bucket_of_;
  std::vector<i64> bounds_{0};
  Entries<Key> dealt_;
};

template <class Key>
void sort_as(const Array& x, bool descending, const Array& values, const Array& indices) {
  const i64 n = x.shape[1], k = indices.shape[1], size = item_size(x.dtype);
  if (n >= kLongRow && 16 * k > n) {
    const auto sort_rows = [&](i64 first, i64 last, int shares) {
      for (i64 row = first; row < last; ++row) {
        LongSorter<Key>(x.data<char>() + row * n * size, n, x.dtype, descending, shares)
            .write(k, indices.data<i64>() + row * k, values ? values.data<char>() + row * k * size : nullptr);
      }
    };
    // Threads take whole rows while there is one for each, and share those that are left.
    const i64 whole = x.shape[0] / cpu_threads() * cpu_threads();
    for_ranges(whole, n, [&](i64 first, i64 last) { sort_rows(first, last, 1); });
    return sort_rows(whole, x.shape[0], share_count(n));
  }
  for_ranges(x.shape[0], n + 16 * k, [&](i64 first, i64 last) {
    Sorter<Key> sorter(n, k);
    for (i64 row = first; row < last; ++row) {
      const char* source = x.data<char>() + row * n * size;
      i64* places = indices.data<i64>() + row * k;
      std::copy_n(sorter.order(source, x.dtype, descending), k, places);
      if (values) pick_values(source, size, places, k, values.data<char>() + row * k * size);
    }
  });
}

}  // namespace

void CpuBackend::sort(const Array& x, bool descending, const Array& values, const Array& indices) {
  // Places are as wide as keys.
  const bool wide = item_size(x.dtype) == 8 || x.shape[1] > INT32_MAX;
  (wide ? sort_as<i64> : sort_as<i32>)(x, descending, values, indices);
}

}  // namespace pd::cpu
