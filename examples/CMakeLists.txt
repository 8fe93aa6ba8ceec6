if(NOT PROJECT_IS_TOP_LEVEL)
    return()
endif()

add_library(example_loopback STATIC loopback/loopback.c)
target_include_directories(example_loopback PUBLIC loopback)
target_link_libraries(example_loopback PUBLIC PkgConfig::ibverbs)

add_executable(verbshare-hello hello/hello.c)
target_link_libraries(verbshare-hello PRIVATE verbshare::verbshare example_loopback Threads::Threads)

add_executable(example-sharing sharing/sharing.cc)
target_link_libraries(example-sharing PRIVATE verbshare::verbshare example_loopback)

add_executable(example-doorbell doorbell/doorbell.c)
target_link_libraries(example-doorbell PRIVATE verbshare::verbshare)
