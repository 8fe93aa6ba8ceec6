add_library(verbshare-first-stage SHARED load.cc ../preload/libc.cc ../preload/successor.cc)

# It is loaded into every program of any image, so it links nothing and is never sanitized. The
# compiler must add no call of its own, since each import has to be weak.
target_compile_options(verbshare-first-stage PRIVATE
    -O2 -fno-sanitize=all -fno-exceptions -fno-builtin -fno-stack-protector -fno-plt
    -fvisibility=hidden -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
# Each further segment would cost every program a system call and a page fault.
target_link_options(verbshare-first-stage PRIVATE
    -nostdlib -fno-sanitize=all LINKER:--hash-style=both,-z,noseparate-code,-z,norelro)
set_target_properties(verbshare-first-stage PROPERTIES LINKER_LANGUAGE C)
