verbshare_test(ctl_tests LABEL unit LIBRARIES verbshare_ctl)
