# What sim/model does with work requests, seen through libmlx5 on both rigs and both link layers.
verbshare_test(data_path_tests LIBRARIES PkgConfig::mlx5 PkgConfig::ibverbs PROGRAMS verbshare-sim)

set(tests tests/bin/data_path_tests)
rig_test(device data-path/infiniband simulator -- ${tests})
rig_test(device data-path/ether simulator --topology tests/source/tests/device/roce.yaml -- ${tests})
rig_test(vm data-path/infiniband vm -- ${tests})
rig_test(vm data-path/ether vm --link ether -- ${tests})
