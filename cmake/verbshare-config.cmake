# find_package(verbshare) gives verbshare::verbshare, which brings libibverbs with it.

find_library(VERBSHARE_IBVERBS_LIBRARY ibverbs)
find_path(VERBSHARE_IBVERBS_INCLUDE_DIR infiniband/verbs.h)
if(NOT VERBSHARE_IBVERBS_LIBRARY OR NOT VERBSHARE_IBVERBS_INCLUDE_DIR)
    set(verbshare_FOUND FALSE)
    set(verbshare_NOT_FOUND_MESSAGE
        "libibverbs is missing; install libibverbs-dev or rdma-core-devel")
    return()
endif()

if(NOT TARGET verbshare::ibverbs)
    add_library(verbshare::ibverbs UNKNOWN IMPORTED)
    set_target_properties(verbshare::ibverbs PROPERTIES
        IMPORTED_LOCATION "${VERBSHARE_IBVERBS_LIBRARY}"
        INTERFACE_INCLUDE_DIRECTORIES "${VERBSHARE_IBVERBS_INCLUDE_DIR}")
endif()
include("${CMAKE_CURRENT_LIST_DIR}/verbshare-targets.cmake")
