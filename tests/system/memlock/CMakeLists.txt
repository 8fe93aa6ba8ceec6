# Root in a sandbox may lack CAP_SYS_RESOURCE, which the hook needs to raise a hard limit.
rig_test(vm memlock-hook --long-only vm -- tests/bin/ctl_system_tests --gtest_filter=MemlockProgram.*)
