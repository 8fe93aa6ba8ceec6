verbshare_test(agent_system_tests LABEL system
    LIBRARIES verbshare_wire
    PROGRAMS verbshare-agent verbshare-sim verbsharectl verbshare-hello scripted-holder system-faults)
