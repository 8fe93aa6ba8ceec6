# A pod may have no C++ runtime, so any use of it must fail the link.
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")

foreach(folder lease library first-stage preload launcher)
    add_subdirectory(${folder})
endforeach()
