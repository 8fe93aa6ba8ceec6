add_executable(scripted-holder main.cc)
target_link_libraries(scripted-holder PRIVATE verbshare verbshare_uverbs example_loopback
                                              Threads::Threads)
