set(run ${CMAKE_CURRENT_SOURCE_DIR}/run)
add_test(NAME programs/rdma-core-suite/unpack COMMAND ${run} --unpack ${CMAKE_CURRENT_BINARY_DIR})
set_tests_properties(programs/rdma-core-suite/unpack PROPERTIES
    LABELS programs SKIP_RETURN_CODE 77 FIXTURES_SETUP rdma-core-suite)

set(suite ${run} --unpacked ${CMAKE_CURRENT_BINARY_DIR})
set(vm vm --memory 2048 --timeout 3600)
rig_test(programs rdma-core-suite simulator -- ${suite})
rig_test(vm rdma-core-suite/ether ${vm} --link ether -- ${suite})
rig_test(vm rdma-core-suite/infiniband --long-only ${vm} -- ${suite})
set_tests_properties(programs/rdma-core-suite vm/rdma-core-suite/ether vm/rdma-core-suite/infiniband
                     PROPERTIES FIXTURES_REQUIRED rdma-core-suite)
