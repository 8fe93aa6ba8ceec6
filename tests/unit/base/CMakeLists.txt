verbshare_test(base_tests LABEL unit LIBRARIES verbshare_wire)
