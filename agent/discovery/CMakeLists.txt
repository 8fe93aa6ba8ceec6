add_library(verbshare_discovery STATIC
    capacity.cc model.cc node_labels.cc scan.cc selection.cc sysfs.cc why_no_device.cc)
target_link_libraries(verbshare_discovery PUBLIC verbshare_config PRIVATE fmt::fmt)
