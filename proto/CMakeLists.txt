# verbshare_generate_protobuf(TARGET FILE...) compiles .proto files, named from the project's root,
# into TARGET. They are included as "proto/state.pb.h".
function(verbshare_generate_protobuf target)
    set(generated ${PROJECT_BINARY_DIR}/generated)
    file(MAKE_DIRECTORY ${generated})
    foreach(file IN LISTS ARGN)
        string(REGEX REPLACE "\\.proto$" "" stem ${generated}/${file})
        add_custom_command(OUTPUT ${stem}.pb.cc ${stem}.pb.h
            COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} ${file}
            DEPENDS ${PROJECT_SOURCE_DIR}/${file} VERBATIM)
        target_sources(${target} PRIVATE ${stem}.pb.cc)
        set_source_files_properties(${stem}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endforeach()
    target_include_directories(${target} SYSTEM PUBLIC ${generated})
    target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()

add_library(verbshare_proto STATIC
    control_channel.cc grant_writer.cc placement.cc problem.cc state_dir.cc unit.cc)
verbshare_generate_protobuf(verbshare_proto proto/state.proto proto/control.proto)
target_link_libraries(verbshare_proto PUBLIC verbshare_host PRIVATE ZLIB::ZLIB)

add_library(verbshare_take_over STATIC take_over.cc)
verbshare_generate_protobuf(verbshare_take_over proto/take_over.proto)
target_link_libraries(verbshare_take_over PUBLIC verbshare_proto)

add_subdirectory(kubelet)

add_library(verbshare_container_edits STATIC container_edits.cc)
target_link_libraries(verbshare_container_edits PUBLIC verbshare_proto verbshare_kubelet_proto)
