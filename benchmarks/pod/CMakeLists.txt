add_executable(post-poll post_poll.c)
target_link_libraries(post-poll PRIVATE verbshare example_loopback)

add_executable(message-rate message_rate.c)
target_link_libraries(message-rate PRIVATE verbshare example_loopback Threads::Threads)

add_executable(open-cost open_cost.c)
target_link_libraries(open-cost PRIVATE verbshare PkgConfig::mlx5 ${CMAKE_DL_LIBS})

add_executable(create-cost create_cost.c)
target_link_libraries(create-cost PRIVATE PkgConfig::ibverbs Threads::Threads)

add_executable(start-cost start_cost.c)
target_link_libraries(start-cost PRIVATE PkgConfig::ibverbs)

add_executable(lease-cost lease_cost.cc)
target_link_libraries(lease-cost PRIVATE test_support)
add_dependencies(lease-cost open-cost verbshare-preload)

add_executable(sweep-time sweep_time.cc)
target_link_libraries(sweep-time PRIVATE test_support verbshare verbshare_lease example_loopback
                      PkgConfig::mlx5)
add_dependencies(sweep-time interrupter scripted-verbs verbshare-preload)

add_custom_target(pod-benchmarks)
add_dependencies(pod-benchmarks post-poll message-rate open-cost create-cost lease-cost start-cost
                 sweep-time verbshare-launcher verbshare-agent verbsharectl verbshare-sim)

add_test(NAME bench/TheHardwareReportSaysWhenItRanOnTheSimulator
         COMMAND verbshare-sim -- ${CMAKE_CURRENT_SOURCE_DIR}/../on-hardware --threads 2 --seconds 0.05
                 --tests Programs.HelloRuns* --only pingpong_rc|test_alloc_pd --report hardware-report.md)
set_tests_properties(bench/TheHardwareReportSaysWhenItRanOnTheSimulator PROPERTIES
    LABELS bench TIMEOUT 300
    PASS_REGULAR_EXPRESSION "Not hardware.*PASSED.*lease: 1 passed.*Leases.pingpong_rc.*[|] 2 [|] [0-9]+ [|] [0-9]+ [|].*Result: passed"
    ENVIRONMENT "VERBSHARE_SKIP_BUILD=1;VERBSHARE_BUILD_DIR=${PROJECT_BINARY_DIR}")
