add_test(NAME kubectl COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../support/run-pytest ${CMAKE_CURRENT_SOURCE_DIR})
# With the chart's, since neither runs compiled code that a sanitizer could check.
set_tests_properties(kubectl PROPERTIES LABELS chart SKIP_RETURN_CODE 77 TIMEOUT 900)
