verbshare_test(config_tests LABEL unit LIBRARIES verbshare_config)
