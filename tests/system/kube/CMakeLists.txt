add_library(test_dra_node STATIC dra_node.cc)
target_link_libraries(test_dra_node PUBLIC test_dra_kubelet test_kubelet verbshare_dra)

add_library(die-at-step SHARED die_at_step.cc)
target_compile_options(die-at-step PRIVATE -fno-sanitize=all)
set_target_properties(die-at-step PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

verbshare_test(kube_system_tests LABEL system LIBRARIES test_dra_node
               PROGRAMS die-at-step verbshare-agent verbshare-first-stage verbshare-hello
                        verbshare-kube verbshare-launcher verbshare-memlock-hook verbshare-plugin
                        verbshare-preload verbshare-sim)
