verbshare_test(launcher_system_tests LABEL system
    PROGRAMS verbshare-launcher verbshare-agent verbshare-sim verbshare-hello plain-verbs
             awkward-calls dlvsym-verbs forks-beside-verbs import-pd example-doorbell)
