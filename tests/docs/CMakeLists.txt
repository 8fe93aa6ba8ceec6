find_package(Python3 REQUIRED COMPONENTS Interpreter)

function(docs_test name)
    add_test(NAME docs/${name}
             COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check.py
                     --source ${PROJECT_SOURCE_DIR} --build ${PROJECT_BINARY_DIR} ${ARGN})
    set_tests_properties(docs/${name} PROPERTIES LABELS docs TIMEOUT 300)
endfunction()

file(GLOB pages CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/*.md)
file(GLOB_RECURSE manual CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(page IN LISTS pages manual)
    docs_test(${page} ${page})
endforeach()
docs_test(links --links)

add_test(NAME docs/checker
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_test.py
                 ${PROJECT_BINARY_DIR})
set_tests_properties(docs/checker PROPERTIES LABELS docs TIMEOUT 300)

add_test(NAME docs/man-pages
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/man_test.py
                 ${PROJECT_BINARY_DIR})
set_tests_properties(docs/man-pages PROPERTIES LABELS docs TIMEOUT 300)
