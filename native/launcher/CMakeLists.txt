# The decisions, which are tested without a device.
add_library(verbshare_launcher_parts STATIC
    arguments.cc json.cc placeholders.cc)
target_link_libraries(verbshare_launcher_parts PUBLIC verbshare_base)
verbshare_runs_in_pod(verbshare_launcher_parts)

add_executable(verbshare-launcher
    container.cc doctor.cc exec.cc findings.cc info.cc main.cc ports.cc report.cc trial.cc)
target_link_libraries(verbshare-launcher PRIVATE verbshare_launcher_parts verbshare_exec verbshare)
verbshare_runs_in_pod(verbshare-launcher)
add_dependencies(verbshare-launcher verbshare-preload)

# The agent copies this very file into pods, where it must find the library in ../lib before any of
# the image's. DT_RPATH comes before LD_LIBRARY_PATH, and DT_RUNPATH after it.
target_link_options(verbshare-launcher PRIVATE LINKER:--disable-new-dtags)
set_target_properties(verbshare-launcher PROPERTIES
    OUTPUT_NAME verbshare LINKER_LANGUAGE C
    INSTALL_RPATH "$ORIGIN/../lib" BUILD_WITH_INSTALL_RPATH ON)
