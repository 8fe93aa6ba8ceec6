add_subdirectory(config)
add_subdirectory(discovery)

add_library(verbshare_agent STATIC
    agent.cc broker.cc errand.cc listener.cc locked_ranges.cc pod_files.cc process_setup.cc
    set_aside.cc strand.cc
    control/control_calls.cc control/control_server.cc control/run_plan.cc control/runs.cc
    devices/device.cc devices/device_set.cc devices/device_thread.cc devices/health.cc
    devices/port_states.cc
    grants/grant.cc grants/grant_book.cc grants/grant_store.cc grants/holds.cc
    leases/audit.cc leases/contents.cc leases/lease_book.cc leases/lease_counting.cc
    leases/stock.cc leases/uverbs_nic.cc
    pods/doorway.cc pods/janitor.cc pods/open_statistics.cc pods/pod_server.cc
    reports/events.cc reports/inventory.cc reports/publisher.cc reports/status.cc)
target_link_libraries(verbshare_agent PUBLIC
    verbshare_config verbshare_discovery verbshare_proto verbshare_uverbs verbshare_wire)
set_source_files_properties(pod_files.cc PROPERTIES
    COMPILE_DEFINITIONS VERBSHARE_LIBDIR="${CMAKE_INSTALL_LIBDIR}")

add_executable(verbshare-agent main.cc)
target_link_libraries(verbshare-agent PRIVATE verbshare_agent)
verbshare_stays_resident(verbshare-agent)
