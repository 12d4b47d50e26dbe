// Elementwise kernels. The loops take contiguous operands of one dtype, so all else goes through small tiles.
#include "cpu/backend.h"
#include "cpu/block.h"
#include "cpu/pool.h"
#include "cpu/product.h"

namespace pd::cpu {
namespace {

constexpr int kMaxArrays = LoopNest::kMaxArrays;
constexpr i64 kTileBytes = 4096, kLongRow = 256;
constexpr i64 kWholeVectors = 64;  // A loop over a multiple of this many elements has no scalar tail.

// What to do to each tile. With no loop, it is copied.
struct Step {
  MapLoop loop;
  DType compute, result;
  const NumberedLoop* numbered = nullptr;  // For the output's dtype, if the row has them.
};

// Which block holds one number for each row, if a loop can take the blocks as they lie; otherwise 0.
int number_block(const Step& step, const Block* blocks, i64 columns) {
  if (!step.numbered || blocks[0].column_stride != 1 || columns * item_size(blocks[0].dtype) < 64) return 0;
  const int k = blocks[1].column_stride == 0 ? 1 : 2;
  const Block& other = blocks[3 - k];
  return blocks[k].column_stride == 0 && other.column_stride == 1 && other.dtype == blocks[0].dtype ? k : 0;
}

i64 items_in(i64 bytes, const Step& step) { return bytes >> __builtin_ctz(item_size(step.compute)); }

// Runs a step on tiles, on one thread. Block 0 is the output.
class TileRunner {
 public:
  TileRunner(const Step& step, int count, char* buffers) : step_(step), count_(count), buffers_(buffers) {}

  // Unless all operands can be used where they lie, a row must fit a buffer. There may be any number of rows.
  void run(const Block* blocks, i64 rows, i64 columns) {
    if (!step_.loop) return copy_block(blocks[1], blocks[0], rows, columns);
    if (const int k = number_block(step_, blocks, columns)) return run_numbered(blocks, k, rows, columns);
    // Long rows are worked on one at a time, where they lie. Short ones are packed, unless they are whole vectors.
    const bool long_rows = rows == 1 || columns >= kLongRow, by_rows = long_rows || columns % kWholeVectors == 0;
    enum { InPlace, SameRow, Packed } forms[kMaxArrays];
    i64 steps[kMaxArrays], height = rows;
    bool one_call = true;
    for (int k = 0; k < count_; ++k) {
      const Block& block = blocks[k];
      const DType dtype = k ? step_.compute : step_.result;
      const bool repeats = k && block.row_stride == 0, whole = block.contiguous(rows, columns);
      const bool usable = whole || (block.column_stride == 1 && (repeats ? long_rows : by_rows));
      forms[k] = block.dtype == dtype && usable ? InPlace : (repeats && long_rows ? SameRow : Packed);
      steps[k] = (forms[k] == Packed ? columns : block.row_stride) * item_size(dtype);
      one_call &= forms[k] == Packed || (forms[k] == InPlace && whole);
      if (forms[k] == Packed && rows > 1) height = items_in(kTileBytes, step_) / columns;
    }
    for (i64 first = 0; first < rows; first += height) {
      const i64 n = std::min(height, rows - first);
      const void* at[kMaxArrays];
      for (int k = 0; k < count_; ++k) {
        const Block block = blocks[k].from(first, 0);
        at[k] =
            forms[k] == InPlace ? block.data : (k ? stage(k, block, forms[k] == Packed ? n : 1, columns) : buffer(0));
      }
      for (i64 calls = one_call ? 1 : n; calls > 0; --calls) {
        step_.loop(at + 1, const_cast<void*>(at[0]), one_call ? n * columns : columns);
        for (int k = 0; k < count_; ++k) at[k] = static_cast<const char*>(at[k]) + steps[k];
      }
      if (forms[0] == Packed) copy_block({buffer(0), step_.result, columns, 1}, blocks[0].from(first, 0), n, columns);
    }
  }

 private:
  char* buffer(int k) const { return buffers_ + k * kTileBytes; }

  void run_numbered(const Block* blocks, int k, i64 rows, i64 columns) {
    const DType wide = compute_dtype(blocks[0].dtype);
    constexpr i64 kHeight = kTileBytes / sizeof(double);
    for (i64 first = 0; first < rows; first += kHeight) {
      const i64 n = std::min(kHeight, rows - first);
      const Block out = blocks[0].from(first, 0), x = blocks[3 - k].from(first, 0);
      Block numbers = blocks[k].from(first, 0);
      if (numbers.dtype != wide) {
        const Block widened(buffer(0), wide, numbers.row_stride != 0, 1);
        copy_block(numbers, widened, numbers.row_stride ? n : 1, 1);
        numbers = widened;
      }
      step_.numbered[k - 1](
          {n, columns, x.data, x.row_stride, numbers.data, numbers.row_stride, out.data, out.row_stride});
    }
  }

  const void* stage(int k, Block block, i64 rows, i64 columns) {
    // A broadcast operand gives the same tile again and again.
    if (Held& held = held_[k]; held.data != block.data || held.rows < rows || held.columns != columns) {
      held = {block.data, rows, columns};
      alignas(16) char scalar[sizeof(Complex<double>)];
      if (block.dtype != step_.compute && block.row_stride == 0 && block.column_stride == 0) {
        convert_run(block.data, block.dtype, scalar, step_.compute, 1);
        block = {scalar, step_.compute, 0, 0};
      }
      copy_block(block, {buffer(k), step_.compute, columns, 1}, rows, columns);
    }
    return buffer(k);
  }

  struct Held {
    const char* data = nullptr;
    i64 rows, columns;
  };

  const Step step_;
  const int count_;
  Held held_[kMaxArrays];
  char* const buffers_;
};

// Runs a step on a patch in which some operands run down the columns. Those are transposed whole, in their own dtype,
// through a buffer that the second-level cache holds, so that all of main memory is read and written in long runs.
void run_patch(const Step& step, int count, const Block* given, i64 rows, i64 columns) {
  if (!step.loop && given[0].dtype == given[1].dtype) return copy_block(given[1], given[0], rows, columns);
  Workspace workspace;
  Block blocks[kMaxArrays];
  for (int k = 0; k < count; ++k) {
    blocks[k] = given[k];
    if (!given[k].runs_down()) continue;
    const i64 size = item_size(given[k].dtype);
    // An odd number of cache lines spreads a column over the cache's sets.
    const i64 pitch = columns < kWholeVectors ? columns : (ceil_div(columns * size, 64) | 1) * 64 / size;
    blocks[k] = {workspace.take<char>(rows * pitch * size), given[k].dtype, pitch, 1};
    if (k > 0) copy_block(given[k], blocks[k], rows, columns);
  }

  TileRunner runner(step, count, workspace.take<char>(count * kTileBytes));
  const i64 capacity = items_in(kTileBytes, step);
  for (i64 column = 0, width; column < columns; column += width) {
    width = std::min(columns - column, capacity);
    if (width > kWholeVectors) width -= width % kWholeVectors;
    Block strip[kMaxArrays];
    for (int k = 0; k < count; ++k) strip[k] = blocks[k].from(0, column);
    runner.run(strip, rows, width);
  }
  if (given[0].runs_down()) copy_block(blocks[0], given[0], rows, columns);
}

// The height and width of patches: square if the shape allows, of even sizes, and enough for all threads. One takes
// at most a quarter of the second-level cache, through which its source and its target pass too. Where the inputs
// are read as they lie and the result is `turned`, patches are flat, so that the reading goes in few and long runs.
std::pair<i64, i64> patch_shape(const Step& step, i64 rows, i64 columns, i64 elements, bool turned) {
  i64 side = 256;
  while (side > 64 && side * side * std::max<i64>(item_size(step.compute), 4) > cache_budget() / 2) side /= 2;
  const int shares = share_count(elements);
  while (side > 64 && shares > 1 && elements < 2 * shares * side * side) side /= 2;
  const auto even = [](i64 size, i64 most, i64 unit) {
    return std::min(size, round_up(ceil_div(size, ceil_div(size, most)), unit));
  };
  const i64 height = turned ? side / 4 : side;
  const i64 width = even(columns, side * side / std::min(rows, height), kWholeVectors);
  return {even(rows, std::max(height, side * side / width), std::min(height, kWholeVectors)), width};
}

void move_before_last(LoopNest& nest, int count, int axis) {
  const auto move = [&](Dims& dims) { std::rotate(dims.begin() + axis, dims.begin() + axis + 1, dims.end() - 1); };
  move(nest.shape);
  for (int k = 0; k < count; ++k) move(nest.strides[k]);
}

// Picks the axis that tiles span besides the last, and puts it next to the last. Returns whether an input runs along
// it, in which case the work goes by patches.
bool choose_row_axis(LoopNest& nest, int count) {
  if (nest.shape.size() == 1) {
    nest.shape.insert(0, 1);
    for (int k = 0; k < count; ++k) nest.strides[k].insert(0, 0);
    return false;
  }
  const int last = nest.shape.size() - 1;
  for (int k = 1; k < count; ++k) {
    for (int axis = 0; axis < last && std::abs(nest.strides[k][last]) > 1; ++axis) {
      if (nest.strides[k][axis] != 1) continue;
      // A small patch does not repay setting up. Rows along the nearest long axis then share their cache lines anyway.
      const bool small = nest.shape[axis] * nest.shape[last] < (nest.shape[axis] < 4 ? 1024 : 64);
      int other = last - 1;
      while (other >= 0 && (other == axis || nest.shape[other] < 2 * nest.shape[axis])) --other;
      move_before_last(nest, count, small && other >= 0 ? other : axis);
      return !small || other < 0;
    }
  }
  if (nest.shape[last - 1] * nest.shape[last] < 32) {
    move_before_last(nest, count, std::max_element(nest.shape.begin(), nest.shape.end() - 1) - nest.shape.begin());
  }
  return false;
}

// Whether it moves fewer bytes across to work along the row axis, and transpose the result.
bool better_turned(const LoopNest& nest, Arrays inputs, const Array& out) {
  const int last = nest.shape.size() - 1;
  i64 saved = -item_size(out.dtype);
  for (size_t k = 0; k < inputs.size(); ++k) {
    const i64 down = nest.strides[k + 1][last - 1], along = nest.strides[k + 1][last];
    if (down != 0 && along != 0) saved += ((down == 1) - (along == 1)) * item_size(inputs[k]->dtype);
  }
  return saved > 0;
}

void run_nest(const Step& step, LoopNest& nest, Arrays inputs, const Array& out) {
  const int count = 1 + inputs.size();
  const bool across = choose_row_axis(nest, count);
  const int row_axis = nest.shape.size() - 2, column_axis = row_axis + 1;
  const bool turned = across && better_turned(nest, inputs, out);
  if (turned) {
    std::swap(nest.shape[row_axis], nest.shape[column_axis]);
    for (int k = 0; k < count; ++k) std::swap(nest.strides[k][row_axis], nest.strides[k][column_axis]);
  }
  const i64 rows = nest.shape[row_axis], columns = nest.shape[column_axis];

  bool buffered = out.dtype != step.result || nest.strides[0][column_axis] != 1;
  for (int k = 1; k < count; ++k) buffered |= inputs[k - 1]->dtype != step.compute || nest.strides[k][column_axis] != 1;
  if (buffered && step.numbered) {
    const auto along = [&](int k, const Array& array) {
      return Block(nullptr, array.dtype, 0, nest.strides[k].back());
    };
    const Block lines[] = {along(0, out), along(1, *inputs[0]), along(2, *inputs[1])};
    buffered = !number_block(step, lines, columns);
  }
  const i64 run = std::min(columns, buffered && step.loop ? items_in(kTileBytes, step) : kGrain);
  // Rows that are cut are taken one at a time, to go through memory in order.
  const auto [height, width] = across ? patch_shape(step, rows, columns, out.numel(), turned)
                                      : std::pair(run < columns ? 1 : std::min(rows, kGrain / run), run);
  Dims tiles = nest.shape;
  tiles[row_axis] = ceil_div(rows, height);
  tiles[column_axis] = ceil_div(columns, width);

  for_ranges(tiles.product(), height * width, [&, height = height, width = width](i64 first, i64 last) {
    Dims at = tiles;
    for (i64 axis = column_axis, rest = first; axis >= 0; rest /= tiles[axis--]) at[axis] = rest % tiles[axis];
    Workspace workspace;
    TileRunner runner(step, count, workspace.take<char>(count * kTileBytes));
    Block blocks[kMaxArrays];
    for (i64 tile = first; tile < last; ++tile) {
      const i64 row = at[row_axis] * height, column = at[column_axis] * width;
      for (int k = 0; k < count; ++k) {
        const Array& array = k ? *inputs[k - 1] : out;
        const Dims& strides = nest.strides[k];
        i64 offset = row * strides[row_axis] + column * strides[column_axis];
        for (int axis = 0; axis < row_axis; ++axis) offset += at[axis] * strides[axis];
        blocks[k] = {array.data<char>() + offset * item_size(array.dtype), array.dtype, strides[row_axis],
                     strides[column_axis]};
      }
      const i64 h = std::min(height, rows - row), w = std::min(width, columns - column);
      across ? run_patch(step, count, blocks, h, w) : runner.run(blocks, h, w);
      for (int axis = column_axis; axis >= 0 && ++at[axis] == tiles[axis]; --axis) at[axis] = 0;
    }
  });
}

void run(const Step& step, Arrays inputs, const Array& out) {
  const i64 n = out.numel();
  const int count = 1 + inputs.size();

  // Most calls are flat, with each operand one run or one number, and need no loop nest.
  Block runs[kMaxArrays];
  runs[0] = {out.data(), out.dtype, 0, 1};
  bool flat = out.contiguous();
  for (int k = 1; k < count && flat; ++k) {
    const Array& input = *inputs[k - 1];
    const i64 size = input.numel();
    flat = size == 1 || (size == n && input.contiguous());
    runs[k] = {input.data(), input.dtype, 0, size == n};
  }
  if (!flat) {
    // So are arrays that share another order.
    LoopNest nest(out, inputs);
    const auto is_run = [](const Dims& strides) { return strides[0] == 0 || strides[0] == 1; };
    if (nest.shape.size() > 1 || nest.strides[0][0] != 1 || !std::all_of(nest.strides, nest.strides + count, is_run))
      return run_nest(step, nest, inputs, out);
    for (int k = 1; k < count; ++k) runs[k] = {inputs[k - 1]->data(), inputs[k - 1]->dtype, 0, nest.strides[k][0]};
  }
  bool buffered = out.dtype != step.result;
  for (int k = 1; k < count; ++k) buffered |= (n > 1 && !runs[k].column_stride) || runs[k].dtype != step.compute;
  if (step.loop && !buffered && share_count(n) == 1) {
    const void* operands[kMaxArrays];
    for (int k = 1; k < count; ++k) operands[k] = runs[k].data;
    return step.loop(operands + 1, runs[0].data, n);
  }

  constexpr i64 kUnit = 64;  // Threads do not share cache lines.
  for_ranges(ceil_div(n, kUnit), kUnit, [&](i64 first_unit, i64 last_unit) {
    const i64 first = first_unit * kUnit, size = std::min(last_unit * kUnit, n) - first;
    const i64 width = buffered && step.loop ? items_in(kTileBytes, step) : size;
    const i64 rows = size > width ? size / width : 0;
    alignas(64) char buffers[kMaxArrays * kTileBytes];
    TileRunner runner(step, count, buffers);
    Block blocks[kMaxArrays];
    const auto run_rows = [&](i64 start, i64 height, i64 columns) {
      for (int k = 0; k < count; ++k) {
        blocks[k] = runs[k].from(0, start);
        blocks[k].row_stride = columns * runs[k].column_stride;
      }
      runner.run(blocks, height, columns);
    };
    if (rows > 0) run_rows(first, rows, width);
    if (size > rows * width) run_rows(first + rows * width, 1, size - rows * width);
  });
}

}  // namespace

void CpuBackend::copy(const Array& x, const Array& out) {
  const Array* inputs[] = {&x};
  if (x.dtype != out.dtype && x.numel() == 1 && out.numel() > 1) return copy(converted(x, out.dtype), out);
  run({nullptr, x.dtype, out.dtype}, inputs, out);
}

void CpuBackend::map(MapFunction function, DType compute, Arrays inputs, const Array& out) {
  const auto& by_dtype = loops().map[int(function.row)][function.part];
  const auto served_as = [&](DType dtype) {
    return by_dtype[int(dtype)] && std::ranges::all_of(inputs, [&](const Array* x) { return x->dtype == dtype; });
  };
  const NumberedLoop* numbered = nullptr;
  if (is_float(out.dtype) && compute == compute_dtype(out.dtype)) {
    numbered = loops().numbered[int(function.row)][function.part][float_index(out.dtype)];
    if (!numbered[0]) numbered = nullptr;
    if (served_as(out.dtype)) compute = out.dtype;
  } else if (served_as(DType::Bool)) {
    compute = DType::Bool;
  }
  const MapLoop loop = by_dtype[int(compute)];
  if (!loop) fail(TypeError, function.info().name, ": no CPU kernel computes this in ", compute);
  run({loop, compute, gives_bool(function.info().kind) ? DType::Bool : compute, numbered}, inputs, out);
}

}  // namespace pd::cpu
