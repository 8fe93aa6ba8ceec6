# The shim is loaded into any program, so it needs only libc and is never sanitized.
add_library(verbshare-sim-shim SHARED
    shim/client.cc shim/idle_cm.cc shim/libc.cc shim/load_order.cc shim/nodes.cc
    ../base/result.cc ../base/unix_socket.cc)
verbshare_runs_in_pod(verbshare-sim-shim)
set_target_properties(verbshare-sim-shim PROPERTIES OUTPUT_NAME verbshare-sim
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(verbshare-sim-shim PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_options(verbshare-sim-shim PRIVATE -fno-sanitize=all LINKER:-z,defs
    LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/shim/symbols.map)

# tests/mlx5-vm builds it into its firmware too, so it links nothing.
add_library(verbshare_nic_model STATIC
    model/capabilities.cc model/keys.cc model/memory.cc model/network.cc model/nic.cc
    model/queues.cc model/requester.cc model/requests.cc model/responder.cc)

add_executable(verbshare-sim
    main.cc
    daemon/command.cc daemon/controls.cc daemon/daemon.cc daemon/directory.cc
    driver/call.cc driver/context.cc driver/device_methods.cc driver/devx_methods.cc
    driver/dispatch.cc driver/event_queue.cc driver/memory_methods.cc driver/page_methods.cc
    driver/qp_methods.cc driver/queue_methods.cc
    machine/sysfs.cc machine/topology.cc machine/topology_file.cc
    nic/bar.cc nic/capabilities.cc nic/device.cc nic/firmware.cc nic/memory.cc)
target_link_libraries(verbshare-sim PRIVATE verbshare_nic_model verbshare_host CLI11::CLI11 yaml-cpp)
add_dependencies(verbshare-sim verbshare-sim-shim)
