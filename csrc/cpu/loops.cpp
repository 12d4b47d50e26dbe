#include "cpu/loops.h"

#include <cstdlib>
#include <vector>

#include "core/error.h"

namespace pd::cpu {

namespace baseline {
void install(Loops&);
}
namespace avx2 {
void install(Loops&);
}
namespace avx512 {
void install(Loops&);
}

namespace {

struct InstructionSet {
  const char* name;
  void (*install)(Loops&);
};

// From the narrowest up.
std::vector<InstructionSet> supported_sets() {
  std::vector<InstructionSet> sets = {{"baseline", baseline::install}};
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", avx2::install});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", avx512::install});
  }
#endif
  return sets;
}

}  // namespace

Loops choose_loops() {
  const std::vector<InstructionSet> sets = supported_sets();
  const char* setting = std::getenv("PADDLE_DIST_CPU_ISA");
  const std::string wanted = setting && *setting ? setting : sets.back().name;
  Loops chosen{};
  std::string names;
  // Wider sets leave out the loops that they would not speed up.
  for (const InstructionSet& set : sets) {
    set.install(chosen);
    chosen.instruction_set = set.name;
    if (wanted == set.name) return chosen;
    names += text(names.empty() ? "" : ", ", set.name);
  }
  fail(ValueError, "PADDLE_DIST_CPU_ISA is '", wanted, "', but this processor runs only: ", names);
}

}  // namespace pd::cpu
