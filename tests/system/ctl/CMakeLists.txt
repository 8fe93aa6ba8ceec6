verbshare_test(ctl_system_tests LABEL system LIBRARIES verbshare_ctl PROGRAMS programs)

add_test(NAME vm/driver-reload
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/driver-reload ${PROJECT_BINARY_DIR}/bin)
set_tests_properties(vm/driver-reload PROPERTIES LABELS vm SKIP_RETURN_CODE 77 TIMEOUT 600
                     RESOURCE_LOCK vm)
