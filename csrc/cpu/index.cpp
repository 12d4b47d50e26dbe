#include <cstring>
#include <utility>

#include "cpu/backend.h"
#include "cpu/block.h"
#include "cpu/pool.h"
#include "math/scalar.h"

namespace pd::cpu {
namespace {

// Offsets or steps, in elements, for the three arrays. `other` is the one that is taken to or put from.
struct Steps {
  i64 frame = 0, index = 0, other = 0;

  Steps plus(const Steps& step, i64 times) const {
    return {frame + step.frame * times, index + step.index * times, other + step.other * times};
  }
};

// Runs that have the same indices go in bands of this many, which share the reading and checking of each index.
constexpr int kBand = 4;

// Cuts the arrays into runs along their last axis, in row-major order.
class Walk {
 public:
  Walk(const Array& frame, const Lookup& lookup, const Array& other) {
    const Dims index = lookup.index.broadcast_strides(frame.shape), others = other.broadcast_strides(frame.shape);
    for (int axis = 0; axis < frame.ndim(); ++axis) {
      const i64 size = frame.shape[axis];
      if (size == 1) continue;
      const Steps step{frame.strides[axis], index[axis], others[axis]};
      const Steps gap = shape_.empty() ? Steps{1} : steps_[last()].plus(step, -size);
      gap.frame || gap.index || gap.other ? shape_.push_back(size) : void(shape_.back() *= size);
      steps_[last()] = step;
    }
    if (shape_.empty()) shape_.push_back(1);
    const i64 reach = std::abs(step().frame + (step().index ? lookup.stride : 0));
    // Where each element of a run is on a cache line of its own, the runs that follow are likely to use those lines.
    const bool scattered = last() > 0 && reach >= 16 && std::abs(steps_[last() - 1].frame) < 16;
    // Tiles reorder picks that differ along the last axis and another, which only matters if both could be one element.
    if (scattered && (step().frame || std::all_of(steps_, steps_ + last(), [](Steps s) { return s.frame; })))
      tile_ = 32;
    banded_ = last() > 0 && step().index && !row_step().index && row_step().frame;
  }

  const Steps& step() const { return steps_[last()]; }
  const Steps& row_step() const { return steps_[std::max(last() - 1, 0)]; }
  i64 length() const { return shape_.back(); }
  i64 count() const { return shape_.product(); }

  // The axis along which to deal out the work, or -1. With `apart`, no two threads may get the same element.
  int shared_axis(int shares, bool apart) const {
    int best = -1;
    for (int axis = 0; axis <= last(); ++axis) {
      if (apart && (!steps_[axis].frame || (axis == last() && !tile_ && length() < 512 * shares))) continue;
      if (shape_[axis] >= 8 * shares || shape_[axis] % shares == 0) return axis;
      if (best < 0 || shape_[axis] > shape_[best]) best = axis;
    }
    return best;
  }

  // Calls run(start, length, rows), where `rows` is a constant and 1 or kBand, over one share of `axis`. It is
  // inlined and taken by value, so that a short run costs little more than its elements.
  template <class Run>
  [[gnu::flatten]] void runs(int axis, int share, int shares, const Run run) const {
    Dims shape = shape_;
    const i64 first = share_start(shape[axis], share, shares);
    if ((shape[axis] = share_start(shape[axis], share + 1, shares) - first) == 0) return;
    const int outer = std::max(last() - 1, 0);
    const i64 tile = tile_ ? tile_ : shape.back(), rows = shape.product(outer, last());
    const i64 planes = shape.product(0, outer), banded = banded_ ? rows / kBand * kBand : 0;
    const Steps down = row_step();
    for (i64 column = 0; column < shape.back(); column += tile) {
      Steps corner = Steps().plus(steps_[axis], first).plus(step(), column);
      const i64 length = std::min(tile, shape.back() - column);
      i64 counters[kMaxDims] = {};
      for (i64 plane = 0; plane < planes; ++plane) {
        Steps at = corner;
        for (i64 row = 0; row < banded; row += kBand, at = at.plus(down, kBand))
          run(at, length, std::integral_constant<int, kBand>());
        for (i64 row = banded; row < rows; ++row, at = at.plus(down, 1))
          run(at, length, std::integral_constant<int, 1>());
        for (int a = outer - 1; a >= 0; --a) {
          corner = corner.plus(steps_[a], 1);
          if (++counters[a] < shape[a]) break;
          corner = corner.plus(steps_[a], -std::exchange(counters[a], 0));
        }
      }
    }
  }

  template <class Run>
  void in_parallel(const Run& run) const {
    const int shares = share_count(count()), axis = shares > 1 ? shared_axis(shares, false) : 0;
    for_shares(shares, [&](int share) { runs(axis, share, shares, run); });
  }

 private:
  int last() const { return shape_.size() - 1; }

  Dims shape_;
  Steps steps_[kMaxDims];
  i64 tile_ = 0;
  bool banded_;
};

template <class Index>
struct Slots {
  const Index* index;
  i64 size, stride, from_end;

  i64 operator[](i64 at) const {
    const i64 value = index[at];
    if (u64(value) < u64(size)) [[likely]]
      return value;
    if (u64(value + from_end) >= u64(size)) fault(value, size);
    return value + from_end;
  }
  [[noreturn, gnu::cold]] static void fault(i64 value, i64 size) {
    report_fault(Fault::IndexOutOfRange, value, size);
    __builtin_unreachable();
  }
};

template <class F>
void with_slots(const Lookup& lookup, const F& f) {
  const i64 from_end = lookup.wrap ? lookup.size : 0;
  if (lookup.index.dtype == DType::Int32)
    return f(Slots<i32>{lookup.index.data<i32>(), lookup.size, lookup.stride, from_end});
  f(Slots<i64>{lookup.index.data<i64>(), lookup.size, lookup.stride, from_end});
}

// Calls f with a type that moves one element.
template <class F>
void visit_size(DType dtype, const F& f) {
  switch (item_size(dtype)) {
    case 1:
      return f(std::type_identity<u8>());
    case 2:
      return f(std::type_identity<u16>());
    case 4:
      return f(std::type_identity<u32>());
    case 8:
      return f(std::type_identity<Complex<float>>());
    default:
      return f(std::type_identity<Complex<double>>());
  }
}

// Asks early for short rows that are picked whole, since the processor cannot guess where the next ones lie.
template <class T>
class Scout {
 public:
  Scout(const Walk& walk, const Array& frame, const Lookup& lookup)
      : frame_(frame.data<T>()), ahead_(Steps().plus(walk.row_step(), 8)), bytes_(walk.length() * sizeof(T)) {
    const bool whole_rows = walk.step().index == 0 && walk.step().frame == 1 && walk.row_step().index > 0;
    end_ = whole_rows && bytes_ <= 1024 && lookup.index.contiguous() ? lookup.index.numel() - ahead_.index : 0;
  }

  template <class Slots>
  [[gnu::always_inline]] void look(const Slots& slots, const Steps& at) const {
    if (u64(at.index) >= u64(std::max(end_, i64(0)))) return;
    const i64 slot = slots.index[at.index + ahead_.index];
    if (u64(slot) >= u64(slots.size)) return;
    const char* row = reinterpret_cast<const char*>(frame_ + at.frame + ahead_.frame + slot * slots.stride);
    for (i64 byte = 0; byte < bytes_; byte += 64) __builtin_prefetch(row + byte);
  }

 private:
  const T* frame_;
  Steps ahead_;
  i64 bytes_, end_;
};

// The loops take their arguments by value, so that stores cannot be thought to change them.
template <int kRows, class T, class Slots>
void take_run(const T* from, Slots slots, Steps at, Steps step, Steps row, i64 n, T* to) {
  from += at.frame, to += at.other;
  if (kRows == 1 && step.index == 0) {
    from += slots[at.index] * slots.stride;
    if (step.frame == 1) return void(std::memcpy(to, from, n * sizeof(T)));
    for (i64 i = 0; i < n; ++i) to[i] = from[i * step.frame];
    return;
  }
  if (step.index == 1 && step.frame == 0 && slots.stride == 1) {
    // Neighbours are stored together, since stores are what limits this loop.
    for (int r = 0; r < kRows; ++r, from += row.frame, to += row.other) {
      const auto pick = [&](i64 i) { return from[slots[at.index + i]]; };
      i64 i = 0;
      // Picks jump about in their row, so the processor does not fetch the next one by itself.
      const T* const ahead = slots.size <= 2 * n ? from + row.frame : from;
      for (; i + 4 <= n; i += 4) {
        __builtin_prefetch(ahead + i);
        const T four[] = {pick(i), pick(i + 1), pick(i + 2), pick(i + 3)};
        to[i] = four[0], to[i + 1] = four[1], to[i + 2] = four[2], to[i + 3] = four[3];
      }
      for (; i < n; ++i) to[i] = pick(i);
    }
    return;
  }
  for (i64 i = 0; i < n; ++i) {
    const T* source = from + i * step.frame + slots[at.index + i * step.index] * slots.stride;
    T band[kRows];
#pragma GCC unroll kBand
    for (int r = 0; r < kRows; ++r) band[r] = source[r * row.frame];
#pragma GCC unroll kBand
    for (int r = 0; r < kRows; ++r) to[r * row.other + i] = band[r];
  }
}

// `meet(old, value)` is the new element, and `whole(to, from, n)` does that for neighbours, or returns false. A run
// with one index is skipped unless its slot is from `low` up to `high`.
template <int kRows, class T, class Slots, class Meet, class Whole>
void put_run(const T* from, Slots slots, Steps at, Steps step, Steps row, i64 n, T* to, i64 low, i64 high, Meet meet,
             const Whole& whole) {
  from += at.other, to += at.frame;
  if (kRows == 1 && step.index == 0) {
    const i64 slot = slots[at.index];
    if (slot < low || slot >= high) return;
    to += slot * slots.stride;
    if (step.frame == 1 && step.other == 1 && whole(to, from, n)) return;
    for (i64 i = 0; i < n; ++i) to[i * step.frame] = meet(to[i * step.frame], from[i * step.other]);
    return;
  }
  for (i64 i = 0; i < n; ++i) {
    T* target = to + i * step.frame + slots[at.index + i * step.index] * slots.stride;
    T band[kRows];
#pragma GCC unroll kBand
    for (int r = 0; r < kRows; ++r) band[r] = meet(target[r * row.frame], from[r * row.other + i * step.other]);
#pragma GCC unroll kBand
    for (int r = 0; r < kRows; ++r) target[r * row.frame] = band[r];
  }
}

// Each element belongs to one thread, which visits its picks in order.
template <class T, class Meet, class Whole>
void put_all(const Array& values, const Lookup& lookup, const Array& frame, Meet meet, const Whole& whole) {
  const Walk walk(frame, lookup, values);
  const Scout<T> scout(walk, frame, lookup);
  int shares = share_count(walk.count());
  const int axis = shares > 1 ? walk.shared_axis(shares, true) : 0;
  // With no axis to deal out, threads divide the slots, which pays if a run has but one.
  if (axis < 0 && (walk.step().index || walk.length() < 16)) shares = 1;
  with_slots(lookup, [&](auto slots) {
    for_shares(shares, [&](int share) {
      const i64 low = axis < 0 ? share_start(slots.size, share, shares) : 0;
      const i64 high = axis < 0 ? share_start(slots.size, share + 1, shares) : slots.size;
      // Inlined in the walk, this loop would run out of registers.
      const auto run = [&](const Steps& at, i64 n, auto rows) __attribute__((noinline)) {
        if (axis >= 0 || shares == 1) scout.look(slots, at);
        put_run<rows()>(values.data<T>(), slots, at, walk.step(), walk.row_step(), n, frame.data<T>(), low, high, meet,
                        whole);
      };
      walk.runs(std::max(axis, 0), axis < 0 ? 0 : share, axis < 0 ? 1 : shares, run);
    });
  });
}

// 16-bit floats are rounded once, so the picked elements are combined in a float32 twin of the frame. The rest of the
// twin is never touched.
void put_widely(CpuBackend& cpu, Combine combine, const Array& values, const Lookup& lookup, const Array& frame) {
  Array twin = frame;
  twin.dtype = DType::Float32;
  auto [low, high] = twin.extent();
  (lookup.stride < 0 ? low : high) += (lookup.size - 1) * lookup.stride * i64(sizeof(float));
  twin.storage = Array::empty({high - low}, DType::UInt8, cpu).storage;
  twin.offset = -low;
  const Array narrow = Array::empty(frame.shape, frame.dtype, cpu);
  cpu.take(frame, lookup, narrow);
  const Array wide = converted(narrow, twin.dtype);
  cpu.put(Combine::Assign, wide, lookup, twin);
  cpu.copy(values, wide);
  cpu.put(combine, wide, lookup, twin);
  cpu.take(twin, lookup, wide);
  cpu.copy(wide, narrow);
  cpu.put(Combine::Assign, narrow, lookup, frame);
}

}  // namespace

void CpuBackend::locate(const Lookup& lookup, const Array& out) {
  const Walk walk(out, lookup, out);
  with_slots(lookup, [&](auto all) {
    walk.in_parallel([&](const Steps& at, i64 n, int rows) {
      const auto slots = all;
      const i64 first = at.index, step = walk.step().index;
      for (int r = 0; r < rows; ++r) {
        i64* to = out.data<i64>() + at.other + r * walk.row_step().other;
        for (i64 i = 0; i < n; ++i) to[i] += slots[first + i * step] * slots.stride;
      }
    });
  });
}

void CpuBackend::take(const Array& frame, const Lookup& lookup, const Array& out) {
  const Walk walk(frame, lookup, out);
  visit_size(frame.dtype, [&]<class T>(std::type_identity<T>) {
    const Scout<T> scout(walk, frame, lookup);
    with_slots(lookup, [&](auto slots) {
      const Steps step = walk.step(), row = walk.row_step();
      walk.in_parallel([=, from = frame.data<T>(), to = out.data<T>()](const Steps& at, i64 n, auto rows) {
        scout.look(slots, at);
        take_run<rows()>(from, slots, at, step, row, n, to);
      });
    });
  });
}

void CpuBackend::put(Combine combine, const Array& values, const Lookup& lookup, const Array& frame) {
  if (combine == Combine::Assign) {
    return visit_size(frame.dtype, [&]<class T>(std::type_identity<T>) {
      put_all<T>(
          values, lookup, frame, [](T, T value) { return value; },
          [](T* to, const T* from, i64 n) { return std::memcpy(to, from, n * sizeof(T)) != nullptr; });
    });
  }
  visit(frame.dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (is_half_type<T>) {
      put_widely(*this, combine, values, lookup, frame);
    } else {
      const auto with = [&](Row row, auto meet) {
        const bool vectors = compute_dtype(frame.dtype) == frame.dtype;
        const MapLoop loop = vectors ? loops().map[int(row)][0][int(frame.dtype)] : nullptr;
        put_all<T>(values, lookup, frame, meet, [loop](T* to, const T* from, i64 n) {
          const void* terms[] = {to, from};
          if (loop && n >= 16) loop(terms, to, n);
          return loop && n >= 16;
        });
      };
      using Term = std::conditional_t<is_same<T, bool>, i32, T>;
      if (combine == Combine::Add) return with(Row::add, [](Term a, Term b) { return convert<T>(a + b); });
      if (combine == Combine::Multiply) return with(Row::multiply, [](Term a, Term b) { return convert<T>(a * b); });
      if constexpr (!is_complex_type<T>) {
        if (combine == Combine::Max) return with(Row::maximum, [](T a, T b) { return math::maximum(a, b); });
        with(Row::minimum, [](T a, T b) { return math::minimum(a, b); });
      }
    }
  });
}

}  // namespace pd::cpu
