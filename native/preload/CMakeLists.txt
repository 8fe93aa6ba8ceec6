# What the preload shares with the launcher.
add_library(verbshare_exec STATIC complain.cc)
target_link_libraries(verbshare_exec PUBLIC verbshare_lease)
verbshare_runs_in_pod(verbshare_exec)

# It links no rdma-core, so the program keeps whichever copy it would have loaded.
add_library(verbshare-preload SHARED commands.cc hooks.cc libc.cc nodes.cc successor.cc)
target_link_libraries(verbshare-preload PRIVATE verbshare_exec)
verbshare_runs_in_pod(verbshare-preload)
add_dependencies(verbshare-preload verbshare-first-stage)

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/preload.map)
target_link_options(verbshare-preload PRIVATE LINKER:--version-script=${version_script})
if(NOT VERBSHARE_SANITIZE)
    target_link_options(verbshare-preload PRIVATE LINKER:-z,defs)
endif()
set_target_properties(verbshare-preload PROPERTIES LINKER_LANGUAGE C LINK_DEPENDS ${version_script})
