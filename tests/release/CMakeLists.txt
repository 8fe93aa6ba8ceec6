add_test(NAME release/checks COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../support/run-pytest ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME release/twice-and-used COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-twice)
set_tests_properties(release/checks release/twice-and-used PROPERTIES LABELS sdk SKIP_RETURN_CODE 77 TIMEOUT 900
    ENVIRONMENT "VERBSHARE_BUILD_DIR=${PROJECT_BINARY_DIR};VERBSHARE_SANITIZE=${VERBSHARE_SANITIZE}")
set_tests_properties(release/twice-and-used PROPERTIES TIMEOUT 7200 RUN_SERIAL ON)
