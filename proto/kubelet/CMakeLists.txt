verbshare_leave_uninstrumented()

add_library(verbshare_kubelet_proto STATIC)
verbshare_generate_protobuf(verbshare_kubelet_proto
    proto/kubelet/device_plugin.proto proto/kubelet/pod_resources.proto
    proto/kubelet/dra.proto proto/kubelet/plugin_registration.proto)

# gRPC without TLS, since it only ever speaks on Unix sockets. Its archives are used where there are
# any: loading it as some forty shared libraries doubles a program's memory and start-up time.
pkg_check_modules(grpc_unsecure REQUIRED grpc++_unsecure)
find_library(GRPC_UNSECURE_ARCHIVE libgrpc++_unsecure.a)
add_library(verbshare_grpc INTERFACE)
target_include_directories(verbshare_grpc SYSTEM INTERFACE ${grpc_unsecure_INCLUDE_DIRS})
if(GRPC_UNSECURE_ARCHIVE)
    # The pkg-config file leaves out some of what the archives need.
    set(archives ${grpc_unsecure_STATIC_LIBRARIES} upb address_sorting cares re2 z)
    list(REMOVE_DUPLICATES archives)
    list(REMOVE_ITEM archives atomic rt)
    list(TRANSFORM archives REPLACE "(.+)" "-l:lib\\1.a")
    target_link_libraries(verbshare_grpc INTERFACE -Wl,--start-group ${archives} -Wl,--end-group)
else()
    target_link_libraries(verbshare_grpc INTERFACE ${grpc_unsecure_LDFLAGS})
endif()
target_link_libraries(verbshare_grpc INTERFACE protobuf::libprotobuf ZLIB::ZLIB Threads::Threads)
if(VERBSHARE_SANITIZE STREQUAL thread)
    add_library(tsan_with_grpc OBJECT ${PROJECT_SOURCE_DIR}/tests/tsan_with_grpc.cc)
    target_link_libraries(verbshare_grpc INTERFACE $<TARGET_OBJECTS:tsan_with_grpc>)
    add_dependencies(verbshare_grpc tsan_with_grpc)
endif()

# The generated services and stubs.
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
foreach(api device_plugin dra plugin_registration pod_resources)
    set(stem ${generated}/proto/kubelet/${api})
    add_custom_command(OUTPUT ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
        COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --grpc_out ${generated}
                --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} proto/kubelet/${api}.proto
        DEPENDS ${PROJECT_SOURCE_DIR}/proto/kubelet/${api}.proto VERBATIM)
    list(APPEND services ${stem}.grpc.pb.cc)
endforeach()
add_library(verbshare_kubelet_grpc STATIC ${services})
target_link_libraries(verbshare_kubelet_grpc PUBLIC verbshare_kubelet_proto verbshare_grpc)
