# NVRTC compiles the kernels at run time, so their sources go into the module as strings.
set(csrc ${PROJECT_SOURCE_DIR}/csrc)
file(GLOB embedded CONFIGURE_DEPENDS RELATIVE ${csrc} ${csrc}/math/* ${csrc}/cuda/kernels/*)
foreach(name ${embedded})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${csrc}/${name})
  file(READ ${csrc}/${name} source)
  string(APPEND SOURCE_NAMES "\"${name}\",\n")
  string(APPEND SOURCES "R\"embedded(${source})embedded\",\n")
endforeach()
string(SHA256 SOURCES_DIGEST "${SOURCES}")
configure_file(sources.h.in generated/cuda/sources.h @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_backend OBJECT ${sources})
target_include_directories(cuda_backend PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
# These files share most of their headers, which take longer to compile than they do.
set_target_properties(cuda_backend PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 5)
target_link_libraries(_core PRIVATE cuda_backend)
