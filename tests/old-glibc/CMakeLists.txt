add_test(NAME sdk/old-glibc WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
         COMMAND tests/source/tests/old-glibc/check simulator)
add_test(NAME vm/old-glibc WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
         COMMAND tests/source/tests/old-glibc/check --long-only vm)
set_tests_properties(sdk/old-glibc vm/old-glibc PROPERTIES LABELS sdk SKIP_RETURN_CODE 77 TIMEOUT 900
                     ENVIRONMENT VERBSHARE_SANITIZE=${VERBSHARE_SANITIZE})
set_tests_properties(vm/old-glibc PROPERTIES LABELS vm RESOURCE_LOCK vm)
