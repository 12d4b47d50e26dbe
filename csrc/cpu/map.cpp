// Elementwise kernels. The loops take contiguous operands of one dtype, so all else goes through small tiles.
#include "cpu/backend.h"
#include "cpu/block.h"
#include "cpu/pool.h"

namespace pd::cpu {
namespace {

constexpr int kMaxArrays = LoopNest::kMaxArrays;
// A transposed operand is fetched a cache line here and a line there, so it needs the larger tiles.
constexpr i64 kTileBytes = 4096, kLargeTileBytes = 16384;

// What to do to each tile. With no loop, it is copied.
struct Step {
  MapLoop loop;
  DType compute, result;
};

i64 items_in(i64 bytes, const Step& step) { return bytes >> __builtin_ctz(item_size(step.compute)); }

// Runs a step on tiles, on one thread. Block 0 is the output.
class TileRunner {
 public:
  TileRunner(const Step& step, int count, char* buffers, i64 tile_bytes)
      : step_(step), count_(count), buffers_(buffers), tile_bytes_(tile_bytes) {}

  void run(const Block* blocks, i64 rows, i64 columns) {
    const Block& out = blocks[0];
    if (!step_.loop) return copy_block(blocks[1], out, rows, columns);
    const void* inputs[kMaxArrays];
    for (int k = 1; k < count_; ++k) inputs[k] = stage(k, blocks[k], rows, columns);
    const bool direct = out.dtype == step_.result && out.contiguous(rows, columns);
    step_.loop(inputs + 1, direct ? out.data : buffer(0), rows * columns);
    if (!direct) copy_block({buffer(0), step_.result, columns, 1}, out, rows, columns);
  }

 private:
  char* buffer(int k) const { return buffers_ + k * tile_bytes_; }

  const void* stage(int k, Block block, i64 rows, i64 columns) {
    if (block.dtype == step_.compute && block.contiguous(rows, columns)) return block.data;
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
  const i64 tile_bytes_;
};

void move_before_last(LoopNest& nest, int count, int axis) {
  const auto move = [&](Dims& dims) { std::rotate(dims.begin() + axis, dims.begin() + axis + 1, dims.end() - 1); };
  move(nest.shape);
  for (int k = 0; k < count; ++k) move(nest.strides[k]);
}

// Picks the axis that tiles span besides the last, and puts it next to the last. Returns whether an input runs along
// it, in which case tiles should be square.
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
      move_before_last(nest, count, axis);
      return true;
    }
  }
  if (nest.shape[last - 1] * nest.shape[last] < 32) {
    move_before_last(nest, count, std::max_element(nest.shape.begin(), nest.shape.end() - 1) - nest.shape.begin());
  }
  return false;
}

void run_nest(const Step& step, Arrays inputs, const Array& out) {
  const int count = 1 + inputs.size();
  LoopNest nest(out, inputs);
  const bool square = choose_row_axis(nest, count);
  const int row_axis = nest.shape.size() - 2, column_axis = row_axis + 1;
  const i64 rows = nest.shape[row_axis], columns = nest.shape[column_axis];

  const i64 tile_bytes = square || !step.loop ? kLargeTileBytes : kTileBytes, capacity = items_in(tile_bytes, step);
  const i64 side = capacity > 1024 ? 64 : 32;
  const i64 width = std::min(columns, square ? capacity / std::min(rows, side) : capacity);
  // Long rows are taken one at a time, where they lie.
  const i64 height = step.loop && !square && width >= 256 ? 1 : std::min(rows, capacity / width);
  Dims tiles = nest.shape;
  tiles[row_axis] = ceil_div(rows, height);
  tiles[column_axis] = ceil_div(columns, width);

  for_ranges(tiles.product(), height * width, [&](i64 first, i64 last) {
    Dims at = tiles;
    for (i64 axis = column_axis, rest = first; axis >= 0; rest /= tiles[axis--]) at[axis] = rest % tiles[axis];
    Workspace workspace;
    TileRunner runner(step, count, workspace.take<char>(count * tile_bytes), tile_bytes);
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
      runner.run(blocks, std::min(height, rows - row), std::min(width, columns - column));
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
  bool flat = out.contiguous(), buffered = out.dtype != step.result;
  for (int k = 1; k < count && flat; ++k) {
    const Array& input = *inputs[k - 1];
    const i64 size = input.numel();
    flat = size == 1 || (size == n && input.contiguous());
    buffered |= size != n || input.dtype != step.compute;
    runs[k] = {input.data(), input.dtype, 0, size == n};
  }
  if (!flat) return run_nest(step, inputs, out);

  constexpr i64 kUnit = 64;  // Threads do not share cache lines.
  for_ranges(ceil_div(n, kUnit), kUnit, [&](i64 first_unit, i64 last_unit) {
    const i64 last = std::min(last_unit * kUnit, n), width = buffered && step.loop ? items_in(kTileBytes, step) : n;
    alignas(64) char buffers[kMaxArrays * kTileBytes];
    TileRunner runner(step, count, buffers, kTileBytes);
    Block blocks[kMaxArrays];
    for (i64 first = first_unit * kUnit; first < last; first += width) {
      for (int k = 0; k < count; ++k) blocks[k] = runs[k].from(0, first);
      runner.run(blocks, 1, std::min(width, last - first));
    }
  });
}

}  // namespace

void CpuBackend::copy(const Array& x, const Array& out) {
  const Array* inputs[] = {&x};
  if (x.dtype != out.dtype && x.numel() == 1 && out.numel() > 1) return copy(converted(x, out.dtype), out);
  run({nullptr, x.dtype, out.dtype}, inputs, out);
}

void CpuBackend::map(MapFunction function, DType compute, Arrays inputs, const Array& out) {
  const MapLoop loop = loops().map[int(function.row)][function.part][int(compute)];
  if (!loop) fail(TypeError, function.info().name, ": no CPU kernel computes this in ", compute);
  run({loop, compute, gives_bool(function.info().kind) ? DType::Bool : compute}, inputs, out);
}

}  // namespace pd::cpu
