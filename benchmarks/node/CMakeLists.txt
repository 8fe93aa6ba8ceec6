# The floor is linked as a C++ plugin usually is: to the distribution's shared gRPC and protobuf. So
# it takes the generated code by file, and not what the targets of that code link.
pkg_check_modules(grpc_shared REQUIRED grpc++ protobuf)
add_executable(null-plugin null_plugin.cc)
target_include_directories(null-plugin SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(null-plugin PRIVATE $<TARGET_FILE:verbshare_kubelet_grpc>
                      $<TARGET_FILE:verbshare_kubelet_proto> ${grpc_shared_LDFLAGS})
add_dependencies(null-plugin verbshare_kubelet_grpc)

add_executable(lease-holder lease_holder.c)
target_link_libraries(lease-holder PRIVATE verbshare::verbshare)

add_executable(tenant tenant.c)
target_link_libraries(tenant PRIVATE verbshare::verbshare)

# It only waits for other processes, so it is compiled for a quick build.
add_executable(node-bench against_floor.cc dra.cc main.cc measure.cc neighbours.cc scale.cc
                          subjects.cc trouble.cc)
target_compile_options(node-bench PRIVATE -O0)
target_link_libraries(node-bench PRIVATE test_dra_node test_kubelet)
add_dependencies(node-bench lease-holder null-plugin tenant scripted-holder verbshare-agent
                 verbshare-kube verbshare-plugin verbshare-sim)
