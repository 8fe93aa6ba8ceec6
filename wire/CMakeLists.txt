add_library(verbshare_wire STATIC owners.cc protocol.cc table.cc)
target_link_libraries(verbshare_wire PUBLIC verbshare_base)
verbshare_runs_in_pod(verbshare_wire)
