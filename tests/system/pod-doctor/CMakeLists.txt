file(STRINGS check cases REGEX "^[A-Z][A-Za-z]+\\(\\) {$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS check)
list(TRANSFORM cases REPLACE "\\(.*" "")
foreach(case IN LISTS cases)
    rig_test(system PodDoctor.${case} simulator --topology ${CMAKE_CURRENT_SOURCE_DIR}/roce.yaml --
             ${CMAKE_CURRENT_SOURCE_DIR}/check ${case})
endforeach()
