verbshare_test(plugin_system_tests LABEL system LIBRARIES test_kubelet
               PROGRAMS stand-in-kubelet system-faults verbshare-agent verbshare-hello
                        verbshare-plugin verbshare-sim)
target_sources(plugin_system_tests PRIVATE plugin_alone.cc)

add_test(NAME system/Demo.ChecksEveryStep COMMAND ${PROJECT_SOURCE_DIR}/scripts/demo)
set_tests_properties(system/Demo.ChecksEveryStep PROPERTIES LABELS system TIMEOUT 300
    ENVIRONMENT "VERBSHARE_SKIP_BUILD=1;VERBSHARE_BUILD_DIR=${PROJECT_BINARY_DIR}"
    ENVIRONMENT_MODIFICATION ASAN_OPTIONS=string_append::verify_asan_link_order=0)
