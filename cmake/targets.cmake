# Settings that every target shares.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
    set(CMAKE_C_FLAGS_RELEASE "-O2 -g1" CACHE STRING "" FORCE)
    set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1" CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(VERBSHARE_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong
                    -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections,--as-needed,-z,relro,-z,now)
if(VERBSHARE_WERROR)
    add_compile_options(-Werror)
endif()
if(VERBSHARE_SANITIZE)
    set(instrumentation
        "SHELL:-fsanitize=${VERBSHARE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer")
    if(NOT VERBSHARE_FUZZ AND NOT VERBSHARE_SANITIZE STREQUAL thread)
        # Optimising instrumented code takes longer than the tests would gain.
        string(APPEND instrumentation " -O0")
    endif()
    add_compile_options(${instrumentation})
    add_link_options(-fsanitize=${VERBSHARE_SANITIZE})
endif()
if(VERBSHARE_SANITIZE STREQUAL thread)
    # That macro gives protobuf's maps another layout than they have in the system's library.
    add_compile_options(-O1 -U__SANITIZE_THREAD__)
    add_compile_definitions(_GLIBCXX_TSAN=1 VERBSHARE_TSAN)
endif()

# From here on, this folder and those that it adds are compiled as in a plain build, so that a
# sanitized build gets their objects from ccache. ThreadSanitizer must see all code.
function(verbshare_leave_uninstrumented)
    if(VERBSHARE_SANITIZE AND NOT VERBSHARE_SANITIZE STREQUAL thread)
        get_directory_property(options COMPILE_OPTIONS)
        list(REMOVE_ITEM options ${instrumentation})
        set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
    endif()
endfunction()

# Marks code that runs in a pod, where there may be no C++ runtime. It may use the header-only parts
# of the standard library (span, array, optional, string_view), but nothing that allocates or throws.
function(verbshare_runs_in_pod target)
    target_compile_options(${target} PRIVATE
        $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions -fno-rtti -fno-threadsafe-statics>)
    if(VERBSHARE_SANITIZE)
        # Only the optimiser removes the calls that would throw, as in string_view::substr.
        target_compile_options(${target} PRIVATE -O2)
    endif()
endfunction()

# Marks a daemon. Each shared library keeps most of its pages resident, however little of it is used,
# so a daemon loads only libc, where the system has the archives for that.
function(verbshare_stays_resident target)
    include(CheckLinkerFlag)
    check_linker_flag(CXX -static-libstdc++ HAVE_STATIC_LIBSTDCXX)
    check_linker_flag(CXX LINKER:--fatal-warnings,-z,pack-relative-relocs HAVE_PACKED_RELOCATIONS)
    if(HAVE_STATIC_LIBSTDCXX AND NOT VERBSHARE_SANITIZE)
        target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
    endif()
    if(HAVE_PACKED_RELOCATIONS)
        target_link_options(${target} PRIVATE LINKER:-z,pack-relative-relocs)
    endif()
endfunction()
