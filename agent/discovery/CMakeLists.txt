add_library(verbshare_discovery STATIC
    capacity.cc device.cc driver.cc model.cc node_labels.cc selection.cc sysfs.cc)
target_link_libraries(verbshare_discovery PUBLIC verbshare_config PRIVATE fmt::fmt)
