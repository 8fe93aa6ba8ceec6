pkg_check_modules(mpi IMPORTED_TARGET ompi-c)
if(mpi_FOUND)
    add_executable(mpi-ring mpi_ring.c)
    target_link_libraries(mpi-ring PRIVATE PkgConfig::mpi)
endif()

set(run ${CMAKE_CURRENT_SOURCE_DIR}/run)
set(vm vm --memory 2048 --timeout 3600)
rig_test(programs middleware simulator -- ${run} --modes bare leases fallback)
rig_test(programs middleware-report simulator -- ${run} --modes report)
# The program that needs the most pages, and in the long run all of them.
rig_test(programs middleware-bundles/largest simulator -- ${run} --modes bundles --only new_ucx_one)
rig_test(programs middleware-bundles/all --long-only simulator -- ${run} --modes bundles)
rig_test(vm middleware/ether ${vm} --link ether -- ${run} --modes bare leases namespaces)
rig_test(vm middleware/infiniband --long-only ${vm} -- ${run})
rig_test(vm middleware-report --long-only ${vm} --link ether -- ${run} --modes report fallback)

add_test(NAME docs/TheTableOfProgramsIsWhatTheTestsRun COMMAND ${run} --table)
set_tests_properties(docs/TheTableOfProgramsIsWhatTheTestsRun PROPERTIES LABELS docs)
