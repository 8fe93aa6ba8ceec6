verbshare_test(fleet_tests LABEL system LIBRARIES test_kubelet PROGRAMS programs scripted-holder)
