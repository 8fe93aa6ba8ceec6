# A user's project. It is copied out of the checkout before it is built.
cmake_minimum_required(VERSION 3.22)
project(consumer C CXX)

# A fetched verbshare inherits these.
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

if(VERBSHARE_URL)
    include(FetchContent)
    FetchContent_Declare(verbshare GIT_REPOSITORY ${VERBSHARE_URL} GIT_TAG main)
    FetchContent_MakeAvailable(verbshare)
else()
    find_package(verbshare 0.1 REQUIRED)
endif()

add_executable(consumer-c consumer.c)
add_executable(consumer-cpp consumer.cc)
foreach(program consumer-c consumer-cpp)
    target_link_libraries(${program} PRIVATE verbshare::verbshare)
    target_compile_options(${program} PRIVATE -Wall -Wextra -Wshadow -Wconversion -Werror)
    set_target_properties(${program} PROPERTIES C_STANDARD 99 CXX_STANDARD 17)
endforeach()
