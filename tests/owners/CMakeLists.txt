add_library(interrupter MODULE interrupter.c)

add_executable(scripted-verbs scripted_verbs.cc)
target_link_libraries(scripted-verbs PRIVATE verbshare verbshare_base example_loopback
                      PkgConfig::mlx5 Threads::Threads)

verbshare_test(owners_tests
    LIBRARIES verbshare verbshare_lease example_loopback PkgConfig::mlx5
    PROGRAMS interrupter scripted-verbs verbshare-preload verbshare-agent verbshare-sim
             agent-0.1.0 client-0.1.0)

# Only the newest rdma-core has the export calls, and only RoCE has AHs in the kernel. So the one
# boot of the VM is with those.
set(device_program owners_tests)
device_run(simulator system owners "*")
device_run(simulator new owners "Ending*:Differential*" --topology tests/source/tests/owners/roce.yaml)
device_run(vm new owners "-Mixed*:*Garbage*" --link ether)
