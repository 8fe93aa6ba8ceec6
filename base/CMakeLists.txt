add_library(verbshare_base STATIC child.cc result.cc unix_socket.cc)
verbshare_runs_in_pod(verbshare_base)

if(NOT VERBSHARE_CLIENT_ONLY)
    add_library(verbshare_host STATIC
        host/command_line.cc host/event_loop.cc host/files.cc host/inotify.cc host/log.cc
        host/printable.cc)
    target_link_libraries(verbshare_host PUBLIC verbshare_base Threads::Threads
                                         PRIVATE CLI11::CLI11 fmt::fmt spdlog::spdlog_header_only yaml-cpp)
endif()
