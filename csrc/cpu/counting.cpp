#include "core/counting.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/block.h"
#include "cpu/mask_words.h"

namespace pd::cpu {
namespace {

// Finds elements by rank, for one row after another. Each round counts the keys by their leading bits, and keeps those
// that share the wanted one's.
template <class Key>
class Picker {
 public:
  Picker(i64 n, DType dtype) : n_(n), dtype_(dtype), keys_(take()), kept_(take()), places_(take()) {
    if (!is_float(dtype)) return;
    const double nan = NAN;
    double narrowed;
    copy_block({&nan, 0, 1}, {&narrowed, dtype, 0, 1}, 1, 1);
    loops_.make[int(dtype)](&narrowed, 1, false, &nan_.emplace());
  }

  // Gives how many of the row's elements are not NaN.
  i64 read(const void* row) {
    loops_.make[int(dtype_)](row, n_, false, keys_);
    range_ = range_of(keys_, n_);
    return range_.second == nan_ ? n_ - std::count(keys_, keys_ + n_, *nan_) : n_;
  }

  i64 place_of(i64 rank) {
    const Key *keys = keys_, *places = nullptr;
    i64 count = n_;
    for (auto [least, most] = range_; least != most; std::tie(least, most) = range_of(keys, count)) {
      if (count <= loops_.rank_limit / 2) {
        Key ranks[256 + kKeyPadding];
        loops_.rank(keys, count, ranks);
        rank = std::find(ranks, ranks + count, rank) - ranks;
        break;
      }
      const int bits = count > 1 << 13 ? kMostBits : 8;
      const int dropped = std::max(int(std::bit_width(Bits(Bits(most) - Bits(least)))) - bits, 0);
      const auto digit = [least = least, dropped](Key key) { return (Bits(key) - Bits(least)) >> dropped; };
      Bits counts[1 << kMostBits], wanted = 0;
      std::fill_n(counts, 1 << bits, 0);
      for (i64 i = 0; i < count; ++i) ++counts[digit(keys[i])];
      for (; rank >= i64(counts[wanted]); ++wanted) rank -= counts[wanted];
      i64 next = 0;
      for (i64 i = 0; i < count; ++i) {
        const Key key = keys[i];
        kept_[next] = key, places_[next] = places ? places[i] : i;
        next += digit(key) == wanted;
      }
      keys = kept_, places = places_, count = next;
    }
    return places ? places[rank] : rank;
  }

 private:
  using Bits = std::make_unsigned_t<Key>;
  static constexpr int kMostBits = 12;

  Key* take() { return workspace_.take<Key>(n_ + kKeyPadding); }
  static std::pair<Key, Key> range_of(const Key* keys, i64 count) {
    const TypedLoops<Key>& typed = loops();
    std::pair<Key, Key> range;
    typed.folds[int(Fold::Min)].rows(keys, 1, count, &range.first);
    typed.folds[int(Fold::Max)].rows(keys, 1, count, &range.second);
    return range;
  }

  const KeyLoops<Key>& loops_ = loops();
  const i64 n_;
  const DType dtype_;
  Workspace workspace_;
  Key *const keys_, *const kept_, *const places_;
  std::optional<Key> nan_;
  std::pair<Key, Key> range_;
};

template <class Key>
void pick_as(const Array& x, Ranking ranking, const Array& values, const Array& indices) {
  const i64 n = x.shape[1], k = indices.shape[1], size = item_size(x.dtype);
  for_ranges(x.shape[0], 4 * n + 16, [&](i64 first, i64 last) {
    Picker<Key> picker(n, x.dtype);
    for (i64 row = first; row < last; ++row) {
      const char* const source = x.data<char>() + row * n * size;
      const i64 numbers = picker.read(source);
      const bool spoilt = ranking.kind == Ranking::Middle ? numbers < n : numbers == 0;
      for (i64 i = 0; i < k; ++i) {
        const i64 rank = ranking.kind == Ranking::Given ? ranking.rank : (spoilt ? numbers : (numbers - 1 + i) / 2);
        const i64 place = indices.data<i64>()[row * k + i] = picker.place_of(rank);
        std::memcpy(values.data<char>() + (row * k + i) * size, source + place * size, size);
      }
    }
  });
}

template <int size>
void copy_masked(const char* x, const u64* words, i64 first, i64 last, char* out) {
  for (i64 word = first; word < last; ++word) {
    const char* const from = x + 64 * word * size;
    u64 bits = words[word];
    if (~bits == 0) std::memcpy(out, from, 64 * size), out += 64 * size, bits = 0;
    for (; bits; bits &= bits - 1, out += size) std::memcpy(out, from + std::countr_zero(bits) * size, size);
  }
}

// Calls add(first, last, counts) on shares of n items, and sums their counts in `out`.
template <class Add>
void count_in_parallel(i64 n, const Array& out, const Add& add) {
  const i64 count = out.numel(), stride = round_up(count, 16);
  // Each thread has counts of its own, which must be few beside its share of the work.
  const int shares = share_count(n, kGrain + 2 * count);
  Workspace workspace;
  i64 *const total = out.data<i64>(), *const spare = workspace.take<i64>((shares - 1) * stride);
  for_shares(shares, [&](int share) {
    i64* const counts = share ? spare + (share - 1) * stride : total;
    std::fill_n(counts, count, 0);
    add(share_start(n, share, shares), share_start(n, share + 1, shares), counts);
  });
  for (int share = 1; share < shares; ++share)
    std::transform(total, total + count, spare + (share - 1) * stride, total, std::plus());
}

struct CpuCountingKernels final : CountingKernels {
  void pick_ranked(const Array& x, Ranking ranking, const Array& values, const Array& indices) override {
    // Places are as wide as keys.
    (item_size(x.dtype) == 8 || x.shape[1] > INT32_MAX ? pick_as<i64> : pick_as<i32>)(x, ranking, values, indices);
  }

  void tally(const Array& bins, const Array& out) override {
    count_in_parallel(bins.numel(), out,
                      [all = bins.data<u64>(), count = u64(out.numel())](i64 first, i64 last, i64* counts) {
                        const u64 limit = count;
#pragma GCC unroll 4
                        for (const u64 bin : std::span(all + first, all + last)) {
                          if (bin < limit) ++counts[bin];
                        }
                      });
  }

  void histogram(const Array& x, const Binning& binning, const Array& out) override {
    visit_float(binning.dtype, [&]<class T>(T) {
      count_in_parallel(x.numel(), out, [&](i64 first, i64 last, i64* counts) {
        constexpr i64 kRun = 1024;
        const T low = binning.low, high = binning.high, width = binning.high - binning.low, bins = out.numel();
        const i64 top = out.numel() - 1;
        Workspace workspace;
        const Staged<T> staged(x, workspace, kRun);
        for (; first < last; first += kRun) {
          const i64 n = std::min(kRun, last - first);
          for (const T value : std::span(staged.load(first, n), n)) {
            if (!(value >= low && value <= high)) continue;
            const T place = (value - low) * bins / width;
            ++counts[place < bins ? i64(place) : top];
          }
        }
      });
    });
  }

  Array masked(const Array& x, const Array& mask) override {
    const MaskWords chosen(mask);
    const Array out = Array::empty({chosen.total()}, x.dtype, x.backend());
    const unsigned size = item_size(x.dtype);
    constexpr std::array kCopies{copy_masked<1>, copy_masked<2>, copy_masked<4>, copy_masked<8>, copy_masked<16>};
    chosen.in_parallel([&](const u64* words, i64 first, i64 last, i64 before) {
      kCopies[std::countr_zero(size)](x.data<char>(), words, first, last, out.data<char>() + before * size);
    });
    return out;
  }
};

}  // namespace
}  // namespace pd::cpu

pd::CountingKernels& pd::CountingKernels::on_cpu() {
  static cpu::CpuCountingKernels kernels;
  return kernels;
}
