# What is mounted into pods must load on glibc 2.28, but a link binds each call to the newest version
# in the build machine's glibc. This folder changes how those files are linked, and no source of
# theirs. tests/old-glibc runs the result.
if(VERBSHARE_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
    return()
endif()

add_library(verbshare_newer_calls OBJECT newer_calls.c)
add_library(verbshare_start OBJECT start.c)

# The linker finds a name in a stub before it looks in libc, and so records no version for it. Such a
# call gets the oldest version, from whichever library has it. All that stays of the stub is `soname`,
# as a library that the target needs, so that is one which is loaded anyway.
function(link_for_old_glibc target soname)
    set(stub ${target}-stub)
    add_library(${stub} MODULE stub.c)
    target_link_options(${stub} PRIVATE -nostdlib LINKER:-soname,${soname})
    set_target_properties(${stub} PROPERTIES C_VISIBILITY_PRESET default SUFFIX .stub
                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_dependencies(${target} ${stub})
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS $<TARGET_FILE:${stub}>)
    target_link_options(${target} PRIVATE
        -Wl,--push-state,--no-as-needed,$<TARGET_FILE:${stub}>,--pop-state)

    target_sources(${target} PRIVATE $<TARGET_OBJECTS:verbshare_newer_calls>)
    foreach(name fstat stat strerrordesc_np __isoc23_strtol __isoc23_strtoull)
        target_link_options(${target} PRIVATE LINKER:--wrap=${name})
    endforeach()
endfunction()

# Old glibc keeps most of the stub's names in libdl and libpthread. No file may need those two,
# since an image with a new glibc may lack them. These get them through libibverbs.
link_for_old_glibc(verbshare libverbshare.so.1)
link_for_old_glibc(verbshare-launcher libmlx5.so.1)
target_sources(verbshare-launcher PRIVATE $<TARGET_OBJECTS:verbshare_start>)
# Its stub hides the real libmlx5 from the linker, and only the library calls that.
target_link_options(verbshare-launcher PRIVATE
    LINKER:--wrap=__libc_start_main,--allow-shlib-undefined)

# Any program may load these, so they take libdl as an auxiliary library, which may be missing. One
# of those comes first, and libpthread has an `open`, so whoever loads the preload adds that.
link_for_old_glibc(verbshare-preload libverbshare-preload.so)
target_link_options(verbshare-preload PRIVATE LINKER:--auxiliary=libdl.so.2)
if(TARGET verbshare-sim-shim)
    link_for_old_glibc(verbshare-sim-shim libverbshare-sim.so)
    target_link_options(verbshare-sim-shim PRIVATE LINKER:--auxiliary=libdl.so.2)
endif()
