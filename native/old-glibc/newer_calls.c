/* The calls that glibc 2.28 lacks, made of those that it has. The linker's --wrap=NAME sends each
 * call of NAME to __wrap_NAME, and one of __real_NAME to NAME itself. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define WRAP(result, name, parameters)                                                            \
    __attribute__((visibility("hidden"))) result wrap_##name parameters __asm__("__wrap_" #name); \
    result wrap_##name parameters

/* The kernel's struct stat, which on x86-64 and arm64 is also glibc's. */
enum { kKernelLayout = 0 };

int old_stat(int layout, const char* path, struct stat* status) __asm__("__xstat");
int old_fstat(int layout, int fd, struct stat* status) __asm__("__fxstat");
__attribute__((weak)) const char* new_strerror(int code) __asm__("__real_strerrordesc_np");

WRAP(int, stat, (const char* path, struct stat* status)) {
    return old_stat(kKernelLayout, path, status);
}

WRAP(int, fstat, (int fd, struct stat* status)) {
    return old_fstat(kKernelLayout, fd, status);
}

/* strerror may translate, so it is the second choice. */
WRAP(const char*, strerrordesc_np, (int code)) {
    return new_strerror != NULL ? new_strerror(code) : strerror(code);
}

/* What the headers of glibc 2.38 make of strtol and strtoull in C++. */
WRAP(long, __isoc23_strtol, (const char* text, char** end, int base)) {
    return strtol(text, end, base);
}

WRAP(unsigned long long, __isoc23_strtoull, (const char* text, char** end, int base)) {
    return strtoull(text, end, base);
}
