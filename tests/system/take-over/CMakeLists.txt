verbshare_test(take_over_tests LABEL system
               LIBRARIES test_kubelet verbshare_kubelet_grpc verbshare_take_over
               PROGRAMS scripted-holder verbshare-agent verbshare-hello verbshare-plugin
                        verbshare-sim verbsharectl)
