add_library(verbshare_ctl STATIC
    check_config.cc commands.cc doctor.cc input.cc migrate.cc private_agent.cc render.cc report.cc run.cc
    terminal.cc)
verbshare_generate_protobuf(verbshare_ctl ctl/report.proto)
target_link_libraries(verbshare_ctl PUBLIC verbshare_proto PRIVATE verbshare_config yaml-cpp fmt::fmt)

add_executable(verbsharectl main.cc)
target_link_libraries(verbsharectl PRIVATE verbshare_ctl CLI11::CLI11)
