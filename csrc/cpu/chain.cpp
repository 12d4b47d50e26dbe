// Chains: the table's loops, one after another on a tile that stays in the first-level cache.
#include "core/chain.h"

#include <cstring>

#include "core/small_vector.h"
#include "cpu/block.h"
#include "cpu/pool.h"

namespace pd::cpu {
namespace {

using Code = Chain::Code;

constexpr i64 kTile = 1024, kLongRow = 256;
constexpr i64 kTilesInASum = 64;  // That are added up one after another. Such sums are then added pairwise.
constexpr int kSummed = -1;

// A tile has one value for all of it, for each row, or for each element.
enum class Level : u8 { Number, Row, Element };

// One call for each tile. Its result has the task's number.
struct Task {
  enum Kind : u8 { Load, Loop, Numbered, Spread, RowSum, Store, ColumnSum, Total } kind;
  Level level;
  DType dtype;
  bool once = false;    // It gives the same for every tile.
  bool direct = false;  // Its result lies in the operand itself.
  int count = 0;
  int arguments[kOperandCount];  // For a Numbered loop, the number is the second.
  int operand = -1;              // Inputs count first.
  int slot = -1;
  MapLoop loop;
  NumberedLoop numbered;
  SummedLoop summed = nullptr;  // With it, the terms of a sum are a formula of the arguments.
  double scale = 1;
};

struct Tile {
  i64 row, column, height, width;
  i64 partial;  // Which of a sum's partial results it adds to.
  bool starts_partial;

  i64 rows(Level level) const { return level == Level::Number ? 1 : height; }
  i64 columns(Level level) const { return level == Level::Element ? width : 1; }
};

template <class T>
void sum_as(const Task& task, const Tile& tile, i64 columns, const void* const* in, T* result, T* partials) {
  const FoldLoops<T>& sums = static_cast<const TypedLoops<T>&>(loops()).folds[int(Fold::Sum)];
  const T* x = static_cast<const T*>(in[0]);
  const auto sum_rows = [&](i64 rows, i64 n, T* out) {
    task.summed ? task.summed(in, rows, n, out) : sums.rows(x, rows, n, out);
  };
  if (task.kind == Task::Total) return sum_rows(1, tile.height * tile.width, partials + tile.partial);
  if (task.kind == Task::RowSum) {
    sum_rows(tile.height, tile.width, result);
    for (i64 i = 0; i < tile.height && task.scale != 1; ++i) result[i] *= task.scale;
    return;
  }
  T* total = partials + tile.partial * columns + tile.column;
  if (tile.starts_partial) return sums.columns(x, tile.height, tile.width, tile.width, total);
  if (tile.height > 1) sums.columns(x, tile.height, tile.width, tile.width, result);
  const void* terms[] = {total, tile.height > 1 ? result : x};
  loops().map[int(Row::add)][0][int(dtype_of<T>())](terms, total, tile.width);
}

class TiledChain final : public ChainKernel {
 public:
  explicit TiledChain(const Chain& chain) : shape_(chain.shape), rows_(chain.rows()), columns_(chain.columns()) {
    for (const auto* operands : {&chain.inputs, &chain.outputs}) {
      for (const Chain::Operand& operand : *operands) layouts_.push_back(layout_of(operand.strides));
    }
    shape_tiles(chain);
    std::vector<int> values;
    for (const Chain::Link& link : chain.links) values.push_back(lower(chain, link, values));
    write_directly(chain);
    assign_slots();
  }

  void run(Arrays inputs, Arrays outputs) const override {
    SmallVector<Block, 16> operands;
    for (const Arrays arrays : {inputs, outputs}) {
      for (const Array* x : arrays) {
        const Layout& layout = layouts_[operands.size()];
        operands.push_back(x->data(), x->dtype, layout.row_stride, layout.strides.back());
      }
    }
    const i64 bands = ceil_div(rows_, height_), tiles = bands * across_;
    const int shares = std::min<i64>(share_count(rows_ * columns_ * passes_), sums_columns_ ? bands : tiles);
    const i64 partials = sums_columns_ ? round_up(ceil_div(bands, kTilesInASum), shares) : tiles;
    SmallVector<Array, 2> sums;
    for (const Task& task : tasks_) {
      if (task.kind < Task::ColumnSum) continue;
      sums.push_back(Array::empty({1, partials, sums_columns_ ? columns_ : 1}, task.dtype, cpu_backend()));
      operands[task.operand].data = sums[sums.size() - 1].data<char>();
    }

    for_shares(shares, [&](int share) {
      Workspace workspace;
      char* const slots = workspace.take<char>(slots_ * slot_bytes_);
      char** const results = workspace.take<char*>(tasks_.size());
      for (const int t : once_) perform(t, {0, 0, height_, widest_}, operands.data(), slots, results);
      const auto run_tiles = [&](i64 first, i64 last, i64 partial) {
        for (i64 i = first, band = first / across_, strip = first % across_; i < last; ++i) {
          const i64 row = band * height_, column = strip * width_;
          const Tile tile{row,
                          column,
                          std::min(height_, rows_ - row),
                          strip + 1 < across_ ? width_ : columns_ - column,
                          sums_columns_ ? partial : i,
                          i - first < across_};
          for (const int t : each_tile_) perform(t, tile, operands.data(), slots, results);
          if (++strip == across_) strip = 0, ++band;
        }
      };
      if (!sums_columns_) return run_tiles(share_start(tiles, share, shares), share_start(tiles, share + 1, shares), 0);
      for (i64 i = partials / shares * share; i < partials / shares * (share + 1); ++i)
        run_tiles(share_start(bands, i, partials) * across_, share_start(bands, i + 1, partials) * across_, i);
    });

    const Array* sum = sums.data();
    for (const Task& task : tasks_) {
      if (task.kind < Task::ColumnSum) continue;
      const Array out = outputs[task.operand - inputs.size()]->reshaped({1, sum->shape[2]});
      cpu_backend().reduce(Reduction::Sum, *sum++, task.scale, out);
    }
  }

 private:
  struct Layout {
    Dims strides;
    i64 row_stride;
    i64 run;  // Rows, from each multiple of this many, lie `row_stride` apart.
    int outer_axes;
  };

  Layout layout_of(const Dims& strides) const {
    int axis = shape_.size() - 1;
    const i64 row_stride = axis ? strides[axis - 1] : 0;
    i64 run = 1;
    while (axis > 0 && strides[axis - 1] == row_stride * run) run *= shape_[--axis];
    return {strides, row_stride, run, axis};
  }

  Level level_of(const Layout& layout) const {
    if (layout.strides.back() != 0) return Level::Element;
    return layout.row_stride == 0 && layout.outer_axes == 0 ? Level::Number : Level::Row;
  }

  bool is_dense(const Layout& layout, Level level) const {
    if (level == Level::Number) return true;
    if (level == Level::Element && layout.strides.back() != 1) return false;
    return height_ == 1 || (layout.row_stride == (level == Level::Row ? 1 : columns_) &&
                            (layout.outer_axes == 0 || layout.run % height_ == 0));
  }

  // The last tile of a row takes the remainder too, so that none is too narrow for a Numbered loop.
  void shape_tiles(const Chain& chain) {
    const auto is_wide = [&](const Chain::Link& link) {
      return item_size(link.dtype) > 2 && !(link.code == Code::Load && chain.inputs[link.operand].number);
    };
    const i64 tile = std::ranges::any_of(chain.links, is_wide) ? kTile : 2 * kTile;
    across_ = chain.has(Code::RowSum) ? 1 : std::max<i64>(columns_ / tile, 1);
    width_ = across_ > 1 ? tile : columns_;
    widest_ = columns_ - (across_ - 1) * width_;
    height_ = std::clamp<i64>(tile / columns_, 1, rows_);
    // Rows with gaps between them are better used where they lie, if they are long.
    const auto has_gaps = [&](const Layout& x) {
      return x.strides.back() == 1 && x.row_stride && !is_dense(x, Level::Element);
    };
    // Tiles should not end within an operand's run of rows, each part of which costs a call.
    for (const Layout& x : layouts_) {
      if (x.outer_axes && x.run < height_) height_ -= height_ % x.run;
    }
    if (columns_ >= kLongRow && std::ranges::any_of(layouts_, has_gaps)) height_ = 1;
    sums_columns_ = chain.has(Code::ColumnSum);
  }

  int add(Task task, std::span<const int> arguments = {}) {
    if (!arguments.empty()) task.once = task.kind <= Task::Spread;
    for (const int argument : arguments) {
      task.arguments[task.count++] = argument;
      task.once &= tasks_[argument].once;
    }
    tasks_.push_back(task);
    return tasks_.size() - 1;
  }

  // The value in that dtype, and then repeated up to that level.
  int as(int value, DType dtype, Level level) {
    const auto derived = [&](Task task) {
      for (int t = value + 1; t < std::ssize(tasks_); ++t) {
        const Task& other = tasks_[t];
        if (other.kind == task.kind && other.arguments[0] == value && other.level == task.level &&
            other.loop == task.loop)
          return t;
      }
      return add(task, {&value, 1});
    };
    if (const Task& x = tasks_[value]; x.dtype != dtype)
      value = derived(
          {.kind = Task::Loop, .level = x.level, .dtype = dtype, .loop = loops().convert[int(x.dtype)][int(dtype)]});
    return tasks_[value].level < level ? derived({Task::Spread, level, dtype}) : value;
  }

  int lower_map(const Chain::Link& link, std::vector<int> arguments) {
    const auto& by_dtype = loops().map[int(link.function.row)][link.function.part];
    Level level = Level::Number;
    for (const int argument : arguments) level = std::max(level, tasks_[argument].level);
    const bool narrows = is_float(link.dtype) && link.compute == compute_dtype(link.dtype);

    if (narrows && level == Level::Element && arguments.size() == 2 && width_ * item_size(link.dtype) >= 64) {
      const int k = tasks_[arguments[0]].level == level;
      const NumberedLoop loop =
          loops().numbered[int(link.function.row)][link.function.part][float_index(link.dtype)][k];
      if (loop && tasks_[arguments[k]].level < level && tasks_[arguments[!k]].dtype == link.dtype) {
        const int ordered[] = {arguments[!k], as(arguments[k], link.compute, Level::Number)};
        return add({.kind = Task::Numbered, .level = level, .dtype = link.dtype, .numbered = loop}, ordered);
      }
    }
    const auto is_narrow = [&](int argument) { return tasks_[argument].dtype == link.dtype; };
    const bool stays = narrows && by_dtype[int(link.dtype)] && std::ranges::all_of(arguments, is_narrow);
    const DType compute = stays ? link.dtype : link.compute;
    for (int& argument : arguments) argument = as(argument, compute, level);
    const DType result = gives_bool(link.function.info().kind) ? DType::Bool : compute;
    return as(add({.kind = Task::Loop, .level = level, .dtype = result, .loop = by_dtype[int(compute)]}, arguments),
              link.dtype, level);
  }

  // The loop that makes this link's values as it sums them, if there is one and nothing but that sum reads them.
  SummedLoop summing_loop(const Chain& chain, int number, const std::vector<int>& values) const {
    const Chain::Link& link = chain.links[number];
    if (link.code != Code::Map || link.function.part != 0 || link.dtype != link.compute || !is_float(link.dtype))
      return nullptr;
    const auto is_whole = [&](int argument) {
      return tasks_[values[argument]].level == Level::Element && tasks_[values[argument]].dtype == link.dtype;
    };
    const auto only_sums = [&](const Chain::Link& other) {
      return !std::ranges::count(other.arguments, number) ||
             ((other.code == Code::RowSum || other.code == Code::Total) && other.dtype == link.dtype);
    };
    if (!std::ranges::all_of(link.arguments, is_whole) || !std::ranges::all_of(chain.links, only_sums)) return nullptr;
    return loops().summed[int(link.function.row)][link.dtype == DType::Float64];
  }

  // Gives the task that has the link's value, or kSummed.
  int lower(const Chain& chain, const Chain::Link& link, const std::vector<int>& values) {
    if (summing_loop(chain, values.size(), values)) return kSummed;
    const bool summed = !link.arguments.empty() && values[link.arguments[0]] == kSummed;
    std::vector<int> arguments;
    for (const int argument : (summed ? chain.links[link.arguments[0]] : link).arguments)
      arguments.push_back(values[argument]);
    if (link.code == Code::Map) return lower_map(link, std::move(arguments));
    if (link.code == Code::Convert) return as(arguments[0], link.dtype, Level::Number);
    if (link.code == Code::Load) {
      const Layout& layout = layouts_[link.operand];
      const Level level = level_of(layout);
      const bool repeats = layout.row_stride == 0 && layout.outer_axes == 0 && rows_ > 1 && across_ == 1;
      return add({.kind = Task::Load,
                  .level = level,
                  .dtype = link.dtype,
                  .once = level == Level::Number || repeats,
                  .direct = !chain.inputs[link.operand].number && is_dense(layout, level),
                  .operand = link.operand});
    }
    Task task{.level = Level::Element,
              .dtype = link.dtype,
              .operand = int(chain.inputs.size()) + link.operand,
              .summed = summed ? summing_loop(chain, link.arguments[0], values) : nullptr,
              .scale = link.scale};
    task.kind = link.code == Code::RowSum  ? Task::RowSum
                : link.code == Code::Store ? Task::Store
                : link.code == Code::Total ? Task::Total
                                           : Task::ColumnSum;
    if (task.kind == Task::Store) task.level = level_of(layouts_[task.operand]);
    arguments[0] = as(arguments[0], link.dtype, task.level);
    if (task.kind == Task::RowSum) task.level = Level::Row;
    return add(task, arguments);
  }

  std::vector<int> last_uses() const {
    std::vector<int> last(tasks_.size());
    for (int t = 0; t < std::ssize(tasks_); ++t) {
      last[t] = t;
      for (int k = 0; k < tasks_[t].count; ++k) last[tasks_[t].arguments[k]] = t;
    }
    return last;
  }

  // Has a loop write its output itself, in place of a Store, unless what it would overwrite is still needed.
  void write_directly(const Chain& chain) {
    const std::vector<int> last = last_uses();
    for (int t = 0; t < std::ssize(tasks_); ++t) {
      Task& store = tasks_[t];
      if (store.kind != Task::Store) continue;
      const int input = chain.outputs[store.operand - chain.inputs.size()].overwrites;
      const auto old =
          std::ranges::find_if(tasks_, [&](const Task& x) { return x.kind == Task::Load && x.operand == input; });
      const int needed_until = old == tasks_.end() ? -1 : last[old - tasks_.begin()];
      if (needed_until > t) old->direct = false;
      Task& maker = tasks_[store.arguments[0]];
      if (maker.kind == Task::Load || maker.once || maker.direct || maker.level != store.level) continue;
      if (needed_until > store.arguments[0] || !is_dense(layouts_[store.operand], store.level)) continue;
      maker.direct = store.direct = true;
      maker.operand = store.operand;
    }
  }

  void assign_slots() {
    const std::vector<int> last = last_uses();
    std::vector<int> free;
    for (int t = 0; t < std::ssize(tasks_); ++t) {
      Task& task = tasks_[t];
      if (task.kind == Task::Store && task.direct) continue;
      (task.once ? once_ : each_tile_).push_back(t);
      passes_ += !task.once && task.level == Level::Element && !(task.kind == Task::Load && task.direct);
      if (!task.direct && task.kind != Task::Store) {
        // Slots are not a multiple of 4 KiB apart, or loads would seem to the processor to depend on stores.
        slot_bytes_ = std::max(slot_bytes_, round_up(height_ * widest_ * item_size(task.dtype), 128) + 192);
        task.slot = task.once || free.empty() ? slots_++ : free.back();
        if (!task.once && !free.empty()) free.pop_back();
      }
      for (int k = 0; k < task.count; ++k) {
        const Task& used = tasks_[task.arguments[k]];
        if (last[task.arguments[k]] == t && used.slot >= 0 && !used.once && !std::ranges::count(free, used.slot))
          free.push_back(used.slot);
      }
    }
  }

  // An operand's elements from that row and column, and for how many rows they go on evenly.
  std::pair<Block, i64> locate(const Block* operands, int operand, i64 row, i64 column) const {
    const Layout& layout = layouts_[operand];
    if (layout.outer_axes == 0) return {operands[operand].from(row, column), rows_};
    i64 rest = row / layout.run, offset = 0;
    const i64 within = row - rest * layout.run;
    Block block = operands[operand].from(within, column);
    for (int axis = layout.outer_axes - 1; axis > 0; rest /= shape_[axis--])
      offset += rest % shape_[axis] * layout.strides[axis];
    block.data += (offset + rest * layout.strides[0]) * item_size(block.dtype);
    return {block, layout.run - within};
  }

  void perform(int t, const Tile& tile, const Block* operands, char* slots, char** results) const {
    const Task& task = tasks_[t];
    const i64 rows = tile.rows(task.level), columns = tile.columns(task.level);
    char* const result = results[t] = task.direct ? locate(operands, task.operand, tile.row, tile.column).first.data
                                                  : slots + task.slot * slot_bytes_;
    const void* in[kOperandCount];
    for (int k = 0; k < task.count; ++k) in[k] = results[task.arguments[k]];
    const auto steps_by_row = [&](int k) { return tasks_[task.arguments[k]].level == Level::Row; };
    switch (task.kind) {
      case Task::Loop:
        return task.loop(in, result, rows * columns);
      case Task::Numbered:
        if (steps_by_row(1)) return task.numbered({rows, columns, in[0], columns, in[1], 1, result, columns});
        return task.numbered({1, rows * columns, in[0], 0, in[1], 0, result, 0});
      case Task::Spread:
        return copy_block({in[0], task.dtype, steps_by_row(0), 0}, {result, task.dtype, columns, 1}, rows, columns);
      case Task::Load:
      case Task::Store:
        for (i64 done = 0; done < rows && !task.direct;) {
          const auto [memory, run] = locate(operands, task.operand, tile.row + done, tile.column);
          const Block slot = Block(task.kind == Task::Load ? result : in[0], task.dtype, columns, 1).from(done, 0);
          const i64 count = std::min(run, rows - done);
          task.kind == Task::Load ? copy_block(memory, slot, count, columns) : copy_block(slot, memory, count, columns);
          done += count;
        }
        return;
      default:
        visit_float(task.dtype, [&]<class T>(T) {
          T* const partials = task.kind == Task::RowSum ? nullptr : reinterpret_cast<T*>(operands[task.operand].data);
          sum_as(task, tile, columns_, in, reinterpret_cast<T*>(result), partials);
        });
    }
  }

  const Dims shape_;
  const i64 rows_, columns_;
  i64 height_, width_, widest_, across_;
  bool sums_columns_;
  std::vector<Layout> layouts_;  // By operand.
  std::vector<Task> tasks_;
  std::vector<int> once_, each_tile_;
  i64 passes_ = 0, slots_ = 0, slot_bytes_ = 0;
};

struct CpuChains final : Chains {
  std::unique_ptr<const ChainKernel> prepare(Chain chain) override { return std::make_unique<TiledChain>(chain); }
};

}  // namespace
}  // namespace pd::cpu

pd::Chains& pd::Chains::on_cpu() {
  static cpu::CpuChains kernels;
  return kernels;
}
