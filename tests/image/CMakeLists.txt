add_test(NAME system/Image.IsCompleteAndCarriesItsNotices
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${PROJECT_BINARY_DIR})
set_tests_properties(system/Image.IsCompleteAndCarriesItsNotices PROPERTIES
    LABELS system SKIP_RETURN_CODE 77 TIMEOUT 300
    ENVIRONMENT VERBSHARE_SANITIZE=${VERBSHARE_SANITIZE})
