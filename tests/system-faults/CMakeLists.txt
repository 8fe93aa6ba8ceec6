add_library(system-faults SHARED preload.cc)
target_compile_options(system-faults PRIVATE -fno-sanitize=all)
set_target_properties(system-faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
