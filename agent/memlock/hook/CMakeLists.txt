find_package(nlohmann_json REQUIRED)

# It runs on the node, whose libraries are not the image's.
include(CheckLinkerFlag)
check_linker_flag(CXX -static-pie HAVE_STATIC_PIE)
if(NOT HAVE_STATIC_PIE)
    message(WARNING "There is no static libc or libstdc++, so a pool's memlock will have no effect.")
    return()
endif()

add_executable(verbshare-memlock-hook main.cc)
target_link_libraries(verbshare-memlock-hook PRIVATE nlohmann_json::nlohmann_json)
if(NOT VERBSHARE_SANITIZE)
    # Stripped, since the agent copies it to every node.
    target_link_options(verbshare-memlock-hook PRIVATE -static-pie -s)
endif()
add_dependencies(verbshare-agent verbshare-memlock-hook)
