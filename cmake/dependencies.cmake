find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET GLOBAL libibverbs)
pkg_check_modules(mlx5 REQUIRED IMPORTED_TARGET GLOBAL libmlx5)

# Points an imported library at its archive, where the system has one.
function(verbshare_prefer_archive target name)
    find_library(${name}_ARCHIVE lib${name}.a)
    if(${name}_ARCHIVE)
        set_target_properties(${target} PROPERTIES
            IMPORTED_CONFIGURATIONS ARCHIVE IMPORTED_LOCATION_ARCHIVE ${${name}_ARCHIVE}
            IMPORTED_LOCATION ${${name}_ARCHIVE} IMPORTED_LOCATION_DEBUG ${${name}_ARCHIVE}
            IMPORTED_LOCATION_RELEASE ${${name}_ARCHIVE} IMPORTED_LOCATION_NONE ${${name}_ARCHIVE})
    endif()
endfunction()

if(NOT VERBSHARE_CLIENT_ONLY)
    find_package(CLI11 REQUIRED)
    find_package(Protobuf REQUIRED)
    find_package(spdlog REQUIRED)
    find_package(yaml-cpp REQUIRED)
    find_package(ZLIB REQUIRED)

    # See verbshare_stays_resident(). spdlog and fmt have no archives, so their headers serve.
    verbshare_prefer_archive(protobuf::libprotobuf protobuf)
    verbshare_prefer_archive(yaml-cpp yaml-cpp)
    verbshare_prefer_archive(ZLIB::ZLIB z)
    target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)
endif()
