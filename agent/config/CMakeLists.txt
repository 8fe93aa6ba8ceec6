add_library(verbshare_config STATIC config.cc document.cc field.cc unknown_key.cc spelling.cc)
target_link_libraries(verbshare_config PUBLIC verbshare_proto PRIVATE yaml-cpp fmt::fmt)
