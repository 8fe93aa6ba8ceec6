# The toolchain of scripts/release: Debian's GCC for RELEASE_CPU, with nothing but the headers and
# libraries of RELEASE_SYSROOT. The build machine's own CPU goes the same way as the other.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES RELEASE_CPU RELEASE_SYSROOT)
set(triplet ${RELEASE_CPU}-linux-gnu)
set(usr ${RELEASE_SYSROOT}/usr)
set(gcc_files ${usr}/lib/gcc/${triplet}/12)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${RELEASE_CPU})
set(CMAKE_SYSROOT ${RELEASE_SYSROOT})
set(CMAKE_C_COMPILER ${triplet}-gcc-12)
set(CMAKE_CXX_COMPILER ${triplet}-g++-12)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
    set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${RELEASE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${usr}/lib/${triplet}/pkgconfig:${usr}/share/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")

set(branch_protection_x86_64 -fcf-protection)
set(branch_protection_aarch64 -mbranch-protection=standard)
string(JOIN " " flags
    # Despite a sysroot, Debian's cross compilers prefer their own glibc, which gets no security fixes.
    -nostdinc -isystem ${gcc_files}/include -isystem ${usr}/include/${triplet} -isystem ${usr}/include
    -B${gcc_files} -B${usr}/lib/${triplet}
    -O2 -ffile-prefix-map=${CMAKE_SOURCE_DIR}/= -ffile-prefix-map=${RELEASE_SYSROOT}=
    # Every build has the rest of the hardening. scripts/release-check reads the record.
    -D_FORTIFY_SOURCE=3 -fstack-clash-protection ${branch_protection_${RELEASE_CPU}}
    -frecord-gcc-switches)

# Cache entries, so that CFLAGS and its like are not read.
set(CMAKE_BUILD_TYPE None CACHE STRING "")
set(CMAKE_C_FLAGS ${flags} CACHE STRING "")
set(CMAKE_CXX_FLAGS
    "-isystem ${usr}/include/c++/12 -isystem ${usr}/include/${triplet}/c++/12 ${flags}" CACHE STRING "")
foreach(kind EXE SHARED MODULE)
    set(CMAKE_${kind}_LINKER_FLAGS -Wl,-rpath-link,${usr}/lib/${triplet} CACHE STRING "")
endforeach()
