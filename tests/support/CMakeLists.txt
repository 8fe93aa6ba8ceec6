file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(test_support STATIC ${sources})
target_link_libraries(test_support PUBLIC verbshare_host verbshare_proto verbshare_wire GTest::gmock
                                   PRIVATE verbshare_plugin)
