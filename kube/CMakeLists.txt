pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl>=7.66)

add_library(verbshare_kube_api STATIC api_client.cc)
verbshare_generate_protobuf(verbshare_kube_api kube/api.proto)
target_link_libraries(verbshare_kube_api PUBLIC verbshare_host PRIVATE PkgConfig::curl)

add_library(verbshare_kube STATIC events/history.cc events/reporter.cc events/troubles.cc)
target_link_libraries(verbshare_kube PUBLIC verbshare_kube_api verbshare_proto)

# All of the driver that can be tested without gRPC.
add_library(verbshare_dra STATIC
    dra/cdi_spec.cc dra/claim_grants.cc dra/claims.cc dra/needs.cc dra/publisher.cc dra/slices.cc)
verbshare_generate_protobuf(verbshare_dra kube/dra/cdi.proto)
target_link_libraries(verbshare_dra PUBLIC verbshare_kube_api verbshare_container_edits
                                    PRIVATE ZLIB::ZLIB)

add_executable(verbshare-kube dra/kubelet_server.cc main.cc)
target_link_libraries(verbshare-kube PRIVATE verbshare_kube verbshare_dra verbshare_kubelet_grpc
                                             CLI11::CLI11)
verbshare_stays_resident(verbshare-kube)
