add_executable(dlopen-holder programs/dlopen_holder.c)
target_include_directories(dlopen-holder PRIVATE ${PROJECT_SOURCE_DIR}/native/include)

add_executable(failing-steps programs/failing_steps.cc programs/failure_injection.cc)
target_link_libraries(failing-steps PRIVATE verbshare verbshare_uverbs)
set_target_properties(failing-steps PROPERTIES ENABLE_EXPORTS ON UNITY_BUILD OFF)

verbshare_test(device_tests
    LIBRARIES verbshare verbshare_uverbs verbshare_wire example_loopback PkgConfig::mlx5
    PROGRAMS programs example-doorbell example-sharing dlopen-holder failing-steps scripted-holder)

# device_run(RIG RDMA_CORE NAME FILTER [RIG_OPTION...]) runs the cases that match FILTER, of
# device_tests or of the folder's ${device_program}.
function(device_run rig rdma_core name filter)
    set(label device)
    if(rig STREQUAL vm)
        set(label vm)
    endif()
    set(test ${label}/${name}/${rdma_core}-rdma-core)
    add_test(NAME ${test} WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
             COMMAND tests/source/tests/device/run ${rig} ${rdma_core} ${filter} ${ARGN})
    set_tests_properties(${test} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77 TIMEOUT 7500
                         ENVIRONMENT TEST_PROGRAM=${device_program})
    if(rig STREQUAL vm)
        set_tests_properties(${test} PROPERTIES RESOURCE_LOCK vm)
    endif()
endfunction()

# A suite's name chooses its devices. Any other name gets the rig's default.
set(special "Scarce*:NoBlueFlame*:VarQuery*")
foreach(rdma_core system new)
    device_run(simulator ${rdma_core} default "-${special}")
    device_run(simulator ${rdma_core} scarce "Scarce*" --vars 1 --devices 2)
    device_run(simulator ${rdma_core} no-blueflame "NoBlueFlame*" --no-blueflame)
endforeach()
device_run(simulator system var-query "VarQuery*" --var-query)
device_run(simulator system roce "Programs.Hello*" --topology tests/source/tests/device/roce.yaml)

# Each of these is a boot, so a case runs with both rdma-cores only where they could differ. The
# Agent and Driver suites use raw commands, FirstStage is about the dynamic linker, and only a new
# libmlx5 offers TDs without BlueFlame.
device_run(vm system default "-${special}")
device_run(vm new default "-${special}:Agent*:Driver*:FirstStage*")
set_property(TEST vm/default/new-rdma-core APPEND PROPERTY ENVIRONMENT LONG_ONLY=1)
device_run(vm system scarce "Scarce*" --vars 1 --devices 2)
device_run(vm new no-blueflame "NoBlueFlame*" --no-blueflame)
