# The manual pages, made from docs/man. A machine without lowdown builds everything else.

find_program(VERBSHARE_LOWDOWN lowdown NO_CMAKE_FIND_ROOT_PATH)
if(NOT VERBSHARE_LOWDOWN)
    message(STATUS "lowdown is not installed, so there will be no manual pages")
    return()
endif()

file(GLOB man_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/man/*.md)
if(VERBSHARE_CLIENT_ONLY)
    list(FILTER man_sources INCLUDE REGEX "(/verbshare[.]1|[.][37])[.]md$")
endif()
set(man_dir ${PROJECT_BINARY_DIR}/man)
set(man_script ${PROJECT_SOURCE_DIR}/scripts/make-man-pages)
add_custom_command(OUTPUT ${man_dir}.stamp
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${man_dir}
    COMMAND ${man_script} ${man_dir} ${man_sources}
    COMMAND ${CMAKE_COMMAND} -E touch ${man_dir}.stamp
    DEPENDS ${man_script} ${man_sources} ${PROJECT_SOURCE_DIR}/CMakeLists.txt
    COMMENT "Making the manual pages" VERBATIM)
add_custom_target(verbshare-man-pages ALL DEPENDS ${man_dir}.stamp)
if(NOT VERBSHARE_CLIENT_ONLY)
    add_dependencies(programs verbshare-man-pages)
endif()
install(DIRECTORY ${man_dir}/ DESTINATION share/man)
