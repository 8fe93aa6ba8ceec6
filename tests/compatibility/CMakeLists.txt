file(GLOB clients CONFIGURE_DEPENDS */client.c)
foreach(client IN LISTS clients)
    cmake_path(GET client PARENT_PATH folder)
    cmake_path(GET folder FILENAME release)
    add_executable(client-${release} ${client})
    add_executable(agent-${release} ${folder}/agent.c)
    add_executable(program-${release} ${folder}/program.c)
    target_link_libraries(program-${release} PRIVATE verbshare)
    list(APPEND frozen client-${release} program-${release})
endforeach()

add_executable(record-state record_state.cc)
target_link_libraries(record-state PRIVATE test_support verbshare_plugin)
add_dependencies(record-state verbshare-agent verbshare-sim)

verbshare_test(compatibility_tests LABEL system LIBRARIES verbshare_plugin
               PROGRAMS ${frozen} verbshare-agent verbshare-sim)
