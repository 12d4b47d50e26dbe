#include "core/error.h"

#include "math/types.h"

namespace pd {

void report_fault(Fault fault, i64 value, i64 limit) {
  switch (fault) {
    case Fault::IndexOutOfRange:
      fail(IndexError, "index ", value, " is out of range for an axis of size ", limit);
    case Fault::LabelOutOfRange:
      fail(IndexError, "label ", value, " is out of range for ", limit, " classes, and is not the ignore_index");
    case Fault::DivisionByZero:
      fail(ZeroDivisionError, "the integer ", value, " was divided by zero");
    case Fault::NegativePower:
      fail(ValueError, "an integer was raised to the negative power ", value, "; cast it to a float first");
    case Fault::None:
      return;
  }
}

}  // namespace pd
