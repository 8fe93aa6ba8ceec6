verbshare_test(lease_tests LABEL unit LIBRARIES verbshare verbshare_lease)
