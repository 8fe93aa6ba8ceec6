foreach(check symbols portability install packages fetch-content client-only real-driver)
    add_test(NAME sdk/${check} WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
             COMMAND tests/source/tests/sdk/check ${check})
    set_tests_properties(sdk/${check} PROPERTIES LABELS sdk SKIP_RETURN_CODE 77 TIMEOUT 900
                         ENVIRONMENT VERBSHARE_SANITIZE=${VERBSHARE_SANITIZE})
endforeach()
set_tests_properties(sdk/install sdk/packages PROPERTIES RESOURCE_LOCK install-manifest)
set_tests_properties(sdk/real-driver PROPERTIES LABELS vm RESOURCE_LOCK "install-manifest;vm")
