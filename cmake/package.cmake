# What `cmake --install` and CPack deliver.

option(VERBSHARE_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
if(NOT VERBSHARE_INSTALL)
    return()
endif()
include(CMakePackageConfigHelpers)

# Always bin and lib, on any distribution: the programs find each other at ../bin and ../lib.
foreach(target verbshare-launcher verbshare-preload verbshare-hello verbshare-agent
               verbshare-plugin verbshare-kube verbsharectl verbshare-sim verbshare-sim-shim)
    if(TARGET ${target})
        # The image takes its files from the build, where CMake would pad the path with empty entries.
        set_target_properties(${target} PROPERTIES
            INSTALL_RPATH "$ORIGIN/../lib" BUILD_WITH_INSTALL_RPATH ON)
        install(TARGETS ${target} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
    endif()
endforeach()
# These load no library of ours, and so get no search path.
foreach(target verbshare-first-stage verbshare-memlock-hook)
    if(TARGET ${target})
        install(TARGETS ${target} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
    endif()
endforeach()
install(TARGETS verbshare EXPORT verbshare LIBRARY DESTINATION lib)
install(FILES native/include/verbshare.h native/include/verbshare.hpp DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/verbshare RENAME copyright)
if(NOT VERBSHARE_CLIENT_ONLY)
    install(PROGRAMS kubectl/kubectl-verbshare DESTINATION bin)
    file(STRINGS deploy/linked-in.txt linked_in REGEX "^[^#]")
else()
    file(STRINGS deploy/linked-in.txt linked_in REGEX "^[^#].* pod ")
endif()
list(TRANSFORM linked_in REPLACE " .*" "")
foreach(package IN LISTS linked_in)
    file(REAL_PATH ${CMAKE_SYSROOT}/usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} DESTINATION share/doc/verbshare/linked-in RENAME ${package} OPTIONAL)
endforeach()
install(DIRECTORY docs/ DESTINATION share/doc/verbshare)
include(${CMAKE_CURRENT_LIST_DIR}/man-pages.cmake)

set(generated ${PROJECT_BINARY_DIR}/package)
install(EXPORT verbshare NAMESPACE verbshare:: FILE verbshare-targets.cmake
        DESTINATION lib/cmake/verbshare)
write_basic_package_version_file(${generated}/verbshare-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES cmake/verbshare-config.cmake ${generated}/verbshare-config-version.cmake
        DESTINATION lib/cmake/verbshare)
configure_file(cmake/verbshare.pc.in ${generated}/verbshare.pc @ONLY)
install(FILES ${generated}/verbshare.pc DESTINATION lib/pkgconfig)

if(NOT PROJECT_IS_TOP_LEVEL)
    return()
endif()

if(VERBSHARE_CLIENT_ONLY)
    set(CPACK_PACKAGE_NAME verbshare-client)
    set(CPACK_DEBIAN_PACKAGE_CONFLICTS verbshare)
else()
    set(CPACK_PACKAGE_NAME verbshare)
    set(CPACK_DEBIAN_PACKAGE_CONFLICTS verbshare-client)
    set(CPACK_DEBIAN_PACKAGE_PROVIDES verbshare-client)
    # For kubectl-verbshare.
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS python3)
endif()
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_VENDOR verbshare)
set(CPACK_PACKAGE_CONTACT "The verbshare project")
set(CPACK_PACKAGE_DESCRIPTION "Leases of mlx5 doorbell pages for containers, and their library.")
set(CPACK_PACKAGE_FILE_NAME ${CPACK_PACKAGE_NAME}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libibverbs-dev)
include(CPack)
