add_library(verbshare_lease STATIC
    agent_watcher.cc claims.cc context_pages.cc exchange.cc export_hooks.cc grants.cc held_device.cc
    holding.cc import_slot.cc lending.cc memlock.cc owner.cc page_budget.cc peak_usage.cc process.cc
    registers.cc)
target_link_libraries(verbshare_lease
    PUBLIC verbshare_uverbs verbshare_wire Threads::Threads ${CMAKE_DL_LIBS})
verbshare_runs_in_pod(verbshare_lease)
