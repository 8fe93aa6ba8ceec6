# What is mounted into pods must load on glibc 2.28, but a link binds each call to the newest version
# in the build machine's glibc. This folder changes how those files are linked, and no source of
# theirs. tests/old-glibc runs the result.
if(VERBSHARE_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
    return()
endif()

add_library(verbshare_newer_calls OBJECT newer_calls.c)
add_library(verbshare_start OBJECT start.c)

# The linker finds a name in a stub before it looks in libc, and so records no version for it. Such a
# call gets the oldest version, from whichever library has it. All that stays of a stub is its soname,
# as a library that the target needs.
function(link_for_old_glibc target)
    foreach(soname IN LISTS ARGN)
        set(stub verbshare-stub-${soname})
        if(NOT TARGET ${stub})
            add_library(${stub} MODULE stub.c)
            target_link_options(${stub} PRIVATE -nostdlib LINKER:-soname,${soname})
            set_target_properties(${stub} PROPERTIES C_VISIBILITY_PRESET default SUFFIX .stub
                                  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
        endif()
        add_dependencies(${target} ${stub})
        set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS $<TARGET_FILE:${stub}>)
        target_link_options(${target} PRIVATE
            -Wl,--push-state,--no-as-needed,$<TARGET_FILE:${stub}>,--pop-state)
    endforeach()

    target_sources(${target} PRIVATE $<TARGET_OBJECTS:verbshare_newer_calls>)
    foreach(name fstat stat strerrordesc_np __isoc23_strtol __isoc23_strtoull)
        target_link_options(${target} PRIVATE LINKER:--wrap=${name})
    endforeach()
endfunction()

# Old glibc keeps most of the stub's names in these two libraries, and new glibc still ships them.
foreach(target verbshare verbshare-preload verbshare-launcher)
    link_for_old_glibc(${target} libdl.so.2 libpthread.so.0)
endforeach()

target_sources(verbshare-launcher PRIVATE $<TARGET_OBJECTS:verbshare_start>)
target_link_options(verbshare-launcher PRIVATE LINKER:--wrap=__libc_start_main)

# Every process loads the simulator's shim, even in an image that was cut down to libc. So it needs
# only itself, and takes libdl as an auxiliary library, which may be missing.
if(TARGET verbshare-sim-shim)
    link_for_old_glibc(verbshare-sim-shim libverbshare-sim.so)
    target_link_options(verbshare-sim-shim PRIVATE LINKER:--auxiliary,libdl.so.2)
endif()
