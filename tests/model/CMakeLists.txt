# The agent's unit tests use these too.
add_library(agent_fakes STATIC bare_agent.cc fake_nic.cc grant_files.cc)
target_link_libraries(agent_fakes PUBLIC verbshare_agent test_support)

add_library(model_scenario STATIC scenario.cc scenario_pods.cc)
target_link_libraries(model_scenario PUBLIC test_support)

add_library(model_state_machine STATIC
            seeded_system.cc state_machine_checks.cc state_machine_world.cc)
target_link_options(model_state_machine INTERFACE
                    LINKER:--wrap=getrandom,--wrap=_ZNSt6chrono3_V212steady_clock3nowEv)
target_link_libraries(model_state_machine PUBLIC agent_fakes model_scenario)

add_executable(model-holder holder.c)
target_link_libraries(model-holder PRIVATE verbshare)

verbshare_test(model_tests LIBRARIES model_state_machine
               PROGRAMS model-holder system-faults verbshare-agent verbshare-sim)
foreach(suite IN ITEMS unit/StateMachine system/RealProcesses)
    cmake_path(GET suite PARENT_PATH label)
    cmake_path(GET suite FILENAME name)
    gtest_discover_tests(model_tests TEST_FILTER ${name}.* TEST_PREFIX ${label}/
                         DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                         PROPERTIES LABELS ${label} TIMEOUT 1800)
endforeach()
