# All that can be tested without gRPC.
add_library(verbshare_plugin STATIC
    admissions.cc agent_connection.cc agent_link.cc catalog.cc exposition.cc grant_writer.cc
    http_server.cc metrics.cc owners.cc)
target_link_libraries(verbshare_plugin PUBLIC verbshare_proto verbshare_kubelet_proto)

add_executable(verbshare-plugin
    container_start.cc device_service.cc endpoint.cc main.cc monitor.cc plugin.cc pod_lister.cc rpc.cc)
target_link_libraries(verbshare-plugin PRIVATE verbshare_plugin verbshare_grpc CLI11::CLI11)
verbshare_stays_resident(verbshare-plugin)
