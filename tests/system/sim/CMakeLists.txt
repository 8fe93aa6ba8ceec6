verbshare_test(sim_tests LABEL system PROGRAMS verbshare-sim)
