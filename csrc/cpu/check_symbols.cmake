# Fails if OBJECTS define a shared function outside the namespace of their instruction set, ISA.
execute_process(COMMAND ${NM} --demangle --defined-only ${OBJECTS} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]*" functions "${symbols}")
list(FILTER functions EXCLUDE REGEX "pd::cpu::${ISA}::")
if(functions)
  message(FATAL_ERROR "These would bring ${ISA} instructions to all callers; make them PD_FN: ${functions}")
endif()
file(TOUCH ${ISA}.checked)
