// Reads and writes through a list of indices.
namespace pd::cuda {

// The slot that index[position] names, or -1 after reporting that there is none.
template <class Index>
PD_FN i64 checked_slot(const IndexParams& p, i64 position) {
  const i64 index = static_cast<const Index*>(p.index)[position], slot = index < 0 && p.wrap ? index + p.size : index;
  if (slot >= 0 && slot < p.size) return slot;
  report_fault(Fault::IndexOutOfRange, index, p.size);
  return -1;
}

// This thread's place in [outer, count, inner].
struct Place {
  i64 outer, j, inner;
  PD_FN explicit Place(const IndexParams& p) {
    const u64 i = thread_index(), row = i / u64(p.inner);
    inner = i - row * p.inner;
    outer = row / u64(p.count);
    j = row - outer * p.count;
  }
  PD_FN i64 at(const IndexParams& p, i64 length, i64 middle) const {
    return (outer * length + middle) * p.inner + inner;
  }
};

// Here and in Put, `inner` counts units of kBytes.
template <int kBytes, class Index>
struct Take {
  using Params = IndexParams;
  using Unit = Words<kBytes>;
  PD_FN static void run(const Params& p) {
    const Place place(p);
    if (place.outer >= p.outer) return;
    const i64 slot = checked_slot<Index>(p, place.j);
    Unit unit{};
    if (slot >= 0) unit = static_cast<const Unit*>(p.x)[place.at(p, p.size, slot)];
    static_cast<Unit*>(p.out)[thread_index()] = unit;
  }
};

template <class T, class Index>
struct AddAtomically {
  using Params = IndexParams;
  using Atom = Either<is_same<T, i64>, unsigned long long, T>;
  PD_FN static void run(const Params& p) {
    const Place place(p);
    if (place.outer >= p.outer) return;
    const i64 slot = checked_slot<Index>(p, place.j);
    if (slot < 0) return;
    atomicAdd(static_cast<Atom*>(p.out) + place.at(p, p.size, slot), static_cast<const Atom*>(p.x)[thread_index()]);
  }
};

// Orders the keys by slot and then by position, so that the writes to each slot lie together, earliest first.
template <class Index>
struct SortIndices {
  using Params = SortParams;

  PD_FN static void step(const Params& p, i64 run, i64 gap) {
    const i64 first = i64(blockIdx.x) * (kSortChunk / 2), last = math::minimum(first + kSortChunk / 2, p.padded / 2);
    for (i64 pair = first + threadIdx.x; pair < last; pair += kThreads) {
      const i64 low = 2 * pair - (pair & (gap - 1));
      const SortKey a = p.source.keys[low], b = p.source.keys[low + gap];
      const bool ascending = a.slot < b.slot || (a.slot == b.slot && a.position < b.position);
      if (ascending == ((low & run) != 0)) {
        p.source.keys[low] = b;
        p.source.keys[low + gap] = a;
      }
    }
  }

  PD_FN static void run(const Params& p) {
    if (p.first_gap >= kSortChunk) return step(p, p.first_run, p.first_gap);
    if (p.first_run == 2) {
      const i64 first = i64(blockIdx.x) * kSortChunk;
      for (i64 j = first + threadIdx.x; j < first + kSortChunk && j < p.padded; j += kThreads) {
        p.source.keys[j] = {j < p.source.count ? checked_slot<Index>(p.source, j) : p.source.size, j};
      }
    }
    for (i64 run = p.first_run, gap = p.first_gap; run <= p.last_run; gap = run, run *= 2) {
      for (; gap > 0; gap /= 2) {
        __syncthreads();
        step(p, run, gap);
      }
    }
  }
};

// The last of the sorted keys for each slot does the write.
template <int kBytes>
struct Put {
  using Params = IndexParams;
  using Unit = Words<kBytes>;
  PD_FN static void run(const Params& p) {
    const Place place(p);
    if (place.outer >= p.outer) return;
    const SortKey key = p.keys[place.j];
    if (key.slot < 0 || (place.j + 1 < p.count && p.keys[place.j + 1].slot == key.slot)) return;
    static_cast<Unit*>(p.out)[place.at(p, p.size, key.slot)] =
        static_cast<const Unit*>(p.x)[place.at(p, p.count, key.position)];
  }
};

// The first of the sorted keys for each slot adds them all up.
template <class T>
struct AddInOrder {
  using Params = IndexParams;
  PD_FN static void run(const Params& p) {
    const Place place(p);
    if (place.outer >= p.outer) return;
    const i64 slot = p.keys[place.j].slot;
    if (slot < 0 || (place.j > 0 && p.keys[place.j - 1].slot == slot)) return;
    T& out = static_cast<T*>(p.out)[place.at(p, p.size, slot)];
    Wide<T> sum = convert<Wide<T>>(out);
    for (i64 j = place.j; j < p.count && p.keys[j].slot == slot; ++j) {
      sum = sum + convert<Wide<T>>(static_cast<const T*>(p.x)[place.at(p, p.count, p.keys[j].position)]);
    }
    out = convert<T>(sum);
  }
};

}  // namespace pd::cuda
