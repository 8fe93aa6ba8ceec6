verbshare_test(launcher_tests LABEL unit LIBRARIES verbshare_launcher_parts
               PROGRAMS verbshare-launcher)

# Programs that know nothing of verbshare, for tests/device/exec_*_test.cc.
add_executable(plain-verbs plain_verbs.c)
target_link_libraries(plain-verbs PRIVATE example_loopback PkgConfig::mlx5)
add_executable(dlvsym-verbs dlvsym_verbs.c)
add_executable(gpu-doorbells gpu_doorbells.c)
target_link_libraries(gpu-doorbells PRIVATE PkgConfig::mlx5 PkgConfig::ibverbs)
add_dependencies(device_tests plain-verbs dlvsym-verbs gpu-doorbells client-0.1.0)

add_executable(import-pd import_pd.c)
target_link_libraries(import-pd PRIVATE example_loopback verbshare)
add_dependencies(device_tests import-pd)

pkg_check_modules(rdmacm IMPORTED_TARGET librdmacm)
if(rdmacm_FOUND)
    add_executable(cm-bind cm_bind.c)
    target_link_libraries(cm-bind PRIVATE PkgConfig::rdmacm PkgConfig::ibverbs)
    add_dependencies(device_tests cm-bind)
endif()

# For the two first_stage_test.cc.
add_executable(awkward-calls awkward_calls.c)
target_link_libraries(awkward-calls PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_library(verbs-in-constructor MODULE verbs_in_constructor.c)
target_link_libraries(verbs-in-constructor PRIVATE PkgConfig::ibverbs)
set_target_properties(verbs-in-constructor PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(device_tests awkward-calls verbs-in-constructor)
add_executable(forks-beside-verbs forks_beside_verbs.c)
target_link_libraries(forks-beside-verbs PRIVATE verbshare Threads::Threads)

add_subdirectory(system)
