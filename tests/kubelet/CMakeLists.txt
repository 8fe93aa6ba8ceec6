# The stand-in kubelet uses gRPC's generated stubs, which the plugin does not: so each checks the
# other's method names.
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
foreach(api device_plugin pod_resources)
    set(stem ${generated}/proto/kubelet/${api})
    add_custom_command(OUTPUT ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
        COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --grpc_out ${generated}
                --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} proto/kubelet/${api}.proto
        DEPENDS ${PROJECT_SOURCE_DIR}/proto/kubelet/${api}.proto VERBATIM)
    list(APPEND stubs ${stem}.grpc.pb.cc)
endforeach()
add_library(kubelet_stubs OBJECT ${stubs})
target_link_libraries(kubelet_stubs PUBLIC verbshare_kubelet_proto verbshare_grpc)

add_library(test_kubelet STATIC kube_node.cc kubelet.cc plugin_process.cc pods.cc)
target_link_libraries(test_kubelet PUBLIC test_support verbshare_kubelet_proto
                                   PRIVATE kubelet_stubs)
# Benchmarks time calls through these.
target_compile_options(kubelet_stubs PRIVATE -O2)
set_source_files_properties(kubelet.cc PROPERTIES COMPILE_OPTIONS -O2)

add_executable(stand-in-kubelet main.cc)
target_link_libraries(stand-in-kubelet PRIVATE test_kubelet CLI11::CLI11)
