pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl>=7.66)

add_library(verbshare_kube_api STATIC api_client.cc)
verbshare_generate_protobuf(verbshare_kube_api kube/api.proto)
target_link_libraries(verbshare_kube_api PUBLIC verbshare_host PRIVATE PkgConfig::curl)

add_library(verbshare_kube STATIC history.cc reporter.cc troubles.cc)
target_link_libraries(verbshare_kube PUBLIC verbshare_kube_api verbshare_proto)

add_executable(verbshare-kube main.cc)
target_link_libraries(verbshare-kube PRIVATE verbshare_kube CLI11::CLI11)
verbshare_stays_resident(verbshare-kube)
