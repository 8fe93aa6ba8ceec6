verbshare_test(kube_system_tests LABEL system LIBRARIES verbshare_kube_api
               PROGRAMS verbshare-agent verbshare-kube verbshare-sim)
