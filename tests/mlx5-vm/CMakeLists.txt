add_test(NAME vm/time-limit COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test-time-limit
         WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
set_tests_properties(vm/time-limit PROPERTIES LABELS vm SKIP_RETURN_CODE 77 TIMEOUT 600
                     RESOURCE_LOCK vm)
