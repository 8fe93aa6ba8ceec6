verbshare_test(kube_unit_tests LABEL unit LIBRARIES verbshare_kube)
