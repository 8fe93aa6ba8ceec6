/* The names that glibc gave a new version after 2.28, with no change to what they do. Only the
 * linker reads this library. */
#define STUB(name)                         \
    void stub_##name(void) __asm__(#name); \
    void stub_##name(void) {}

STUB(__libc_start_main)
STUB(dladdr)
STUB(dlclose)
STUB(dlerror)
STUB(dlinfo)
STUB(dlopen)
STUB(dlsym)
STUB(dlvsym)
STUB(pthread_attr_setstacksize)
STUB(pthread_create)
STUB(pthread_join)
STUB(pthread_once)
STUB(pthread_setname_np)
STUB(pthread_sigmask)

/* Old glibc lacks this one. See newer_calls.c. */
STUB(strerrordesc_np)
