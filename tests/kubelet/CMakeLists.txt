add_library(test_kubelet STATIC kube_node.cc kubelet.cc plugin_process.cc pods.cc)
target_link_libraries(test_kubelet PUBLIC test_support verbshare_kubelet_proto
                                   PRIVATE verbshare_kubelet_grpc)
# Benchmarks time calls through it.
set_source_files_properties(kubelet.cc PROPERTIES COMPILE_OPTIONS -O2)

add_executable(stand-in-kubelet main.cc)
target_link_libraries(stand-in-kubelet PRIVATE test_kubelet CLI11::CLI11)

add_library(test_dra_kubelet STATIC dra_kubelet.cc)
target_link_libraries(test_dra_kubelet PUBLIC verbshare_host verbshare_kubelet_proto
                                       PRIVATE verbshare_kubelet_grpc)
