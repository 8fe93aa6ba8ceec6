#include "native/lease/export_hooks.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstring>

#include "native/lease/import_slot.h"
#include "native/lease/lending.h"

namespace verbshare::lease {
namespace {

using uverbs::Object;

constexpr const char* kLibmlx5 = "libmlx5.so.1";

using ExportCall = int (*)(void* object, void* data);
using ImportCall = void* (*)(ibv_context* context, void* data);

// libmlx5's calls, or the hooks of another copy of this code, which has contexts of its own.
template <Object type>
std::atomic<void*> next_export;
template <Object type>
std::atomic<void*> next_import;

// Each of the three kinds of data begins with it.
uint32_t handle_in(const void* data) {
    uint32_t handle = 0;
    memcpy(&handle, data, sizeof handle);
    return handle;
}

template <Object type>
int export_object(void* object, void* data) {
    const int result = reinterpret_cast<ExportCall>(next_export<type>.load())(object, data);
    if (result == 0) keep_exported(type, handle_in(data));
    return result;
}

// For an export that was not seen.
template <Object type>
void* import_object(ibv_context* context, void* data) {
    keep_imported(context->cmd_fd, type, handle_in(data));
    return reinterpret_cast<ImportCall>(next_import<type>.load())(context, data);
}

template <typename Hook>
void hook(void* libmlx5, const char* symbol, Hook* replacement, std::atomic<void*>& next) {
    if (void* original = dlsym(libmlx5, symbol)) {
        repoint_in_dependents(kLibmlx5, symbol, original, reinterpret_cast<void*>(replacement),
                              next);
    }
}

}  // namespace

void hook_exports() {
    static std::atomic<uint64_t> loads_hooked = 0;
    const uint64_t loads = count_loads();
    if (loads == loads_hooked) return;
    const Uncancellable uncancellable;
    const int errno_before = errno;
    // Never closed, so that the calls stay where they were found.
    if (void* libmlx5 = dlopen(kLibmlx5, RTLD_LAZY | RTLD_NOLOAD)) {
        using enum Object;
        hook(libmlx5, "mlx5dv_devx_obj_export", export_object<kDevx>, next_export<kDevx>);
        hook(libmlx5, "mlx5dv_devx_obj_import", import_object<kDevx>, next_import<kDevx>);
        hook(libmlx5, "mlx5dv_devx_umem_export", export_object<kUmem>, next_export<kUmem>);
        hook(libmlx5, "mlx5dv_devx_umem_import", import_object<kUmem>, next_import<kUmem>);
        hook(libmlx5, "mlx5dv_var_export", export_object<kVar>, next_export<kVar>);
    }
    dlerror();  // an older libmlx5 lacks them, which is no error of the program's
    errno = errno_before;
    loads_hooked = loads;
}

}  // namespace verbshare::lease
