# Installs paddle_dist/_build_info.py. It is written on every build, since a commit changes no source file.
set(write_build_info ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/build_info.py ${PROJECT_SOURCE_DIR})
add_custom_target(build_info ALL COMMAND ${write_build_info} ${PROJECT_BINARY_DIR}/_build_info.py VERBATIM)
install(FILES ${PROJECT_BINARY_DIR}/_build_info.py DESTINATION paddle_dist)

# An sdist has no git, so it carries the answer.
if(SKBUILD_STATE STREQUAL "sdist")
  execute_process(COMMAND ${write_build_info} ${CMAKE_CURRENT_LIST_DIR}/sdist_info.txt COMMAND_ERROR_IS_FATAL ANY)
endif()
