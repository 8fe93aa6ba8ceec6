# Each target is a libFuzzer program in the build that scripts/fuzz makes. In any other build it
# replays its corpus as a test.
option(VERBSHARE_FUZZ "Link the fuzz targets to libFuzzer, which needs clang" OFF)

if(VERBSHARE_FUZZ)
    add_compile_options(-O1)
    # Only the parts of the daemons that read state files, to keep the build short.
    set(readers agent/grants/grant.cc agent/grants/holds.cc agent/grants/locked_ranges.cc
                agent/grants/run_plan.cc plugin/allocation/inventory.cc plugin/kubelet/messages.cc)
    list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/)
    add_library(state_readers STATIC ${readers})
    target_link_libraries(state_readers PUBLIC verbshare_container_edits)
else()
    add_library(state_readers INTERFACE)
    target_link_libraries(state_readers INTERFACE verbshare_agent verbshare_plugin)
    add_library(fuzz_replay STATIC replay.cc)
endif()

function(fuzz_target name)
    add_executable(fuzz-${name} ${name}.cc)
    target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
    if(VERBSHARE_FUZZ)
        target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    else()
        target_link_libraries(fuzz-${name} PRIVATE fuzz_replay)
        add_test(NAME unit/Corpus.${name}
                 COMMAND fuzz-${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
        set_tests_properties(unit/Corpus.${name} PROPERTIES LABELS unit TIMEOUT 300)
    endif()
endfunction()

fuzz_target(config verbshare_config)
fuzz_target(owners verbshare_uverbs)
fuzz_target(pod_protocol verbshare_wire)
fuzz_target(state_files state_readers ZLIB::ZLIB)

add_test(NAME fuzz COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run)
set_tests_properties(fuzz PROPERTIES LABELS fuzz SKIP_RETURN_CODE 77 TIMEOUT 3600)
