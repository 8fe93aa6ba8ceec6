verbshare_leave_uninstrumented()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
    get_filename_component(folder ${suite} DIRECTORY)
    add_subdirectory(${folder})
endforeach()

add_test(NAME bench/EveryQuickRowIsMeasured COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --quick)
set_tests_properties(bench/EveryQuickRowIsMeasured PROPERTIES LABELS bench TIMEOUT 300
    ENVIRONMENT "VERBSHARE_SKIP_BUILD=1;VERBSHARE_BUILD_DIR=${PROJECT_BINARY_DIR}")
