verbshare_test(plugin_system_tests LABEL system LIBRARIES test_kubelet PROGRAMS verbshare-plugin)
target_sources(plugin_system_tests PRIVATE plugin_alone.cc)
