pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)

# All that can be tested without gRPC.
add_library(verbshare_plugin STATIC
    allocation/admission.cc allocation/grant_tracker.cc allocation/inventory.cc
    kubelet/messages.cc metrics/collectors.cc metrics/http_server.cc)
target_link_libraries(verbshare_plugin PUBLIC verbshare_container_edits PkgConfig::prometheus
                                       PRIVATE PkgConfig::microhttpd)

add_executable(verbshare-plugin
    agent_link.cc kubelet/device_plugin.cc kubelet/endpoint.cc kubelet/pod_lister.cc main.cc
    metrics/pages.cc plugin.cc succession.cc)
target_link_libraries(verbshare-plugin PRIVATE verbshare_plugin verbshare_kubelet_grpc
                                               verbshare_take_over CLI11::CLI11)
