add_library(verbshare SHARED
    buffer.cc context.cc errors.cc exports.cc lease.cc mkey.cc mr.cc pd.cc td.cc
    token.cc var.cc)
add_library(verbshare::verbshare ALIAS verbshare)
verbshare_runs_in_pod(verbshare)
target_include_directories(verbshare PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/native/include>
    $<INSTALL_INTERFACE:include>)
target_link_libraries(verbshare
    PUBLIC $<BUILD_INTERFACE:PkgConfig::ibverbs> $<INSTALL_INTERFACE:verbshare::ibverbs>
    PRIVATE verbshare_lease PkgConfig::mlx5)

# nodelete: libibverbs keeps a pointer into the library, so dlclose must not unmap it.
set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/verbshare.map)
target_link_options(verbshare PRIVATE LINKER:--version-script=${version_script},-z,nodelete)
if(NOT VERBSHARE_SANITIZE)
    target_link_options(verbshare PRIVATE LINKER:-z,defs)
endif()
set_target_properties(verbshare PROPERTIES
    SOVERSION 1 LINKER_LANGUAGE C LINK_DEPENDS ${version_script})
