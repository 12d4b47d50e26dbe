file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(_core PRIVATE ${sources})
set_source_files_properties(combine.cpp TARGET_DIRECTORY _core
  PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-trapping-math;-ffp-contract=off")
