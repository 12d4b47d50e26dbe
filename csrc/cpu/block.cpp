#include "cpu/block.h"

#include <cstring>

#include "core/backend.h"

namespace pd::cpu {
namespace {

template <int size>
void move_items(const Block& from, const Block& to, i64 rows, i64 columns) {
  const i64 from_step = from.column_stride * size, to_step = to.column_stride * size;
  for (i64 row = 0; row < rows; ++row) {
    const char* source = from.data + row * from.row_stride * size;
    char* target = to.data + row * to.row_stride * size;
    if (to_step == size && from_step == size && columns * size >= 32) {
      std::memmove(target, source, columns * size);
    } else if (to_step == size && from_step == 0 && columns * size >= 64) {
      char line[64];
#pragma GCC unroll 64
      for (int at = 0; at < 64; at += size) std::memcpy(line + at, source, size);
      char* last = target + columns * size - 64;
      for (; target < last; target += 64) std::memcpy(target, line, 64);
      std::memcpy(last, line, 64);
    } else {
#pragma GCC unroll 4
      for (i64 column = 0; column < columns; ++column) {
        std::memmove(target + column * to_step, source + column * from_step, size);
      }
    }
  }
}

template <class T>
void transpose(const Block& from, const Block& to, i64 rows, i64 columns) {
  float_loops<T>().transpose(reinterpret_cast<const T*>(from.data), columns, rows, from.column_stride,
                             reinterpret_cast<T*>(to.data), to.row_stride);
}

void move_block(const Block& from, const Block& to, i64 rows, i64 columns) {
  const int size = item_size(from.dtype);
  if (from.row_stride == 1 && from.column_stride > 1 && to.column_stride == 1 && rows >= 4 && columns >= 4) {
    if (size == 4) return transpose<float>(from, to, rows, columns);
    if (size == 8) return transpose<double>(from, to, rows, columns);
  }
  // A call to memmove for each short row would cost more than the copy.
  if (const int words = size / 4; from.column_stride == 1 && to.column_stride == 1 && words && columns * words <= 256) {
    return float_loops<float>().copy_rows(reinterpret_cast<const float*>(from.data), rows, columns * words,
                                          from.row_stride * words, reinterpret_cast<float*>(to.data),
                                          to.row_stride * words);
  }
  constexpr decltype(&move_items<1>) by_size[] = {move_items<1>, move_items<2>, move_items<4>, move_items<8>,
                                                  move_items<16>};
  by_size[__builtin_ctz(size)](from, to, rows, columns);
}

void convert_block(const Block& from, const Block& to, i64 rows, i64 columns) {
  constexpr i64 kRun = 256;
  alignas(64) char before[kRun * sizeof(Complex<double>)], after[sizeof before];
  const i64 run = from.column_stride == 1 && to.column_stride == 1 ? columns : kRun;
  for (i64 row = 0; row < rows; ++row) {
    for (i64 column = 0; column < columns; column += run) {
      const i64 n = std::min(run, columns - column);
      const Block source = from.from(row, column), target = to.from(row, column);
      const bool gather = !source.contiguous(1, n), scatter = !target.contiguous(1, n);
      if (gather) move_block(source, {before, from.dtype, 0, 1}, 1, n);
      convert_run(gather ? before : source.data, from.dtype, scatter ? after : target.data, to.dtype, n);
      if (scatter) move_block({after, to.dtype, 0, 1}, target, 1, n);
    }
  }
}

}  // namespace

void copy_block(const Block& from, const Block& to, i64 rows, i64 columns) {
  if (rows > 1 && (columns == 1 || (to.row_stride == 1 && to.column_stride > 1))) {
    return (from.dtype == to.dtype ? move_block : convert_block)(from.transposed(), to.transposed(), columns, rows);
  }
  if (from.row_stride == from.column_stride * columns && to.row_stride == to.column_stride * columns) {
    columns *= rows;
    rows = 1;
  }
  (from.dtype == to.dtype ? move_block : convert_block)(from, to, rows, columns);
}

Array converted(const Array& array, DType dtype) {
  if (!array || array.dtype == dtype) return array;
  const Array result = Array::empty(array.shape, dtype, array.backend());
  array.backend().copy(array, result);
  return result;
}

}  // namespace pd::cpu
