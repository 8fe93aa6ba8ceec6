add_library(verbshare_uverbs STATIC capabilities.cc command.cc effect.cc objects.cc sweeper.cc)
target_link_libraries(verbshare_uverbs PUBLIC verbshare_base verbshare_wire)
verbshare_runs_in_pod(verbshare_uverbs)
