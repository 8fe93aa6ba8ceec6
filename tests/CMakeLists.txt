find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in other processes, so they are compiled for a quick build.
add_compile_options(-O0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# Tests find their fixtures through this link, so that no path is compiled in.
file(CREATE_LINK ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/tests/source SYMBOLIC)

# verbshare_test(NAME LABEL label LIBRARIES ... [PROGRAMS ...]) makes one test program of every
# *_test.cc in the current folder. PROGRAMS are the targets that its tests start.
function(verbshare_test name)
    cmake_parse_arguments(ARG "" "LABEL" "LIBRARIES;PROGRAMS" ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
    add_executable(${name} ${sources})
    target_link_libraries(${name} PRIVATE test_support GTest::gtest_main ${ARG_LIBRARIES})
    if(ARG_PROGRAMS)
        add_dependencies(${name} ${ARG_PROGRAMS})
    endif()
    if(ARG_LABEL)
        gtest_discover_tests(${name} TEST_PREFIX ${ARG_LABEL}/ DISCOVERY_MODE PRE_TEST
                             DISCOVERY_TIMEOUT 60 PROPERTIES LABELS ${ARG_LABEL} TIMEOUT 300)
    endif()
endfunction()

# rig_test(LABEL NAME ARG...) is a test that passes its arguments to support/on-rig.
function(rig_test label name)
    add_test(NAME ${label}/${name} WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
             COMMAND ${PROJECT_SOURCE_DIR}/tests/support/on-rig ${ARGN})
    set_tests_properties(${label}/${name} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77 TIMEOUT 4000)
    if(label STREQUAL vm)
        set_tests_properties(${label}/${name} PROPERTIES RESOURCE_LOCK vm)
    endif()
endfunction()

# These hold code of the product: verbshare.hpp, and the readers that the fuzzers compile.
add_subdirectory(device)
add_subdirectory(fuzz)

verbshare_leave_uninstrumented()
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt unit/*/CMakeLists.txt system/*/CMakeLists.txt)
list(FILTER suites EXCLUDE REGEX "/tests/(device|fuzz)/CMakeLists.txt$")
foreach(suite IN LISTS suites)
    get_filename_component(folder ${suite} DIRECTORY)
    add_subdirectory(${folder})
endforeach()
