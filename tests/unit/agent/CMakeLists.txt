verbshare_test(agent_tests LABEL unit LIBRARIES agent_fakes)
