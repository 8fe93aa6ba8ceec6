# What sim/model does with work requests, seen through libmlx5 on both rigs and both link layers.
verbshare_test(data_path_tests LIBRARIES PkgConfig::mlx5 PkgConfig::ibverbs PROGRAMS verbshare-sim)

set(tests tests/bin/data_path_tests)
rig_test(device data-path/infiniband simulator -- ${tests})
rig_test(device data-path/ether simulator --topology tests/source/tests/device/roce.yaml -- ${tests})
rig_test(vm data-path/infiniband vm -- ${tests})
rig_test(vm data-path/ether vm --link ether -- ${tests})
rig_test(device data-path/new-rdma-core simulator -- sh -c [[
    if test -z "$VERBSHARE_NEW_RDMA_CORE"
    then echo "skipped: VERBSHARE_NEW_RDMA_CORE is not set" && exit 77
    fi
    LD_LIBRARY_PATH=$VERBSHARE_NEW_RDMA_CORE/lib exec "$0"]] ${tests})
