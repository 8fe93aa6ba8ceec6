/* Before 2.34, glibc ran a program's constructors only through a function that the program passed
 * it. Newer start-up code passes none, so this does. New glibc still takes it. */
typedef void Constructor(int argc, char** argv, char** environment);
typedef int Start(void* main_function, int argc, char** argv, Constructor* init, void* fini,
                  void* loader_fini, void* stack_end);

extern Constructor* const constructors[] __asm__("__init_array_start");
extern Constructor* const constructors_end[] __asm__("__init_array_end");
Start real_start __asm__("__real___libc_start_main");
Start wrapped_start __asm__("__wrap___libc_start_main");

static void run_constructors(int argc, char** argv, char** environment) {
    for (Constructor* const* each = constructors; each != constructors_end; ++each) {
        (*each)(argc, argv, environment);
    }
}

int wrapped_start(void* main_function, int argc, char** argv, Constructor* init, void* fini,
                  void* loader_fini, void* stack_end) {
    return real_start(main_function, argc, argv, init ? init : run_constructors, fini, loader_fini,
                      stack_end);
}
