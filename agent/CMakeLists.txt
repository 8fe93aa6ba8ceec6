add_subdirectory(config)
add_subdirectory(discovery)

add_library(verbshare_agent STATIC
    reconciler.cc worker.cc
    devices/culprits.cc
    devices/device.cc devices/device_set.cc devices/device_worker.cc devices/health.cc
    devices/port_states.cc
    grants/grant.cc grants/grant_store.cc grants/holds.cc grants/locked_ranges.cc grants/run_plan.cc
    grants/runs.cc
    leases/audit.cc leases/contents.cc leases/lease_book.cc leases/lease_counting.cc
    leases/lease_owners.cc leases/lease_service.cc leases/lease_watching.cc
    leases/open_statistics.cc
    leases/page_change.cc leases/pending_request.cc leases/stock.cc leases/uverbs_nic.cc
    memlock/cdi_spec.cc memlock/memlock_hook.cc
    reports/accounts.cc reports/inventory.cc reports/log_lines.cc reports/notices.cc
    reports/status.cc
    server/control_calls.cc server/control_server.cc server/fd_closer.cc server/grant_socket.cc
    server/listener.cc
    state/pod_files.cc state/selinux.cc state/set_aside.cc state/state_lock.cc
    take_over/books.cc take_over/hand_over.cc take_over/take_over.cc)
target_link_libraries(verbshare_agent PUBLIC
    verbshare_config verbshare_discovery verbshare_take_over verbshare_uverbs verbshare_wire
    PRIVATE yaml-cpp)
set_source_files_properties(state/pod_files.cc PROPERTIES
    COMPILE_DEFINITIONS VERBSHARE_LIBDIR="${CMAKE_INSTALL_LIBDIR}")

add_executable(verbshare-agent main.cc)
target_link_libraries(verbshare-agent PRIVATE verbshare_agent)
verbshare_stays_resident(verbshare-agent)

add_subdirectory(memlock/hook)
