#pragma once

#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

#include "base/result.h"

// The heap without the C++ runtime.
namespace verbshare::lease {

struct Free {
    template <typename T>
    void operator()(T* object) const {
        object->~T();
        free(object);
    }
};

template <typename T>
using Owned = std::unique_ptr<T, Free>;

// Null if there is no memory.
template <typename T, typename... Arguments>
Owned<T> make_owned(Arguments&&... arguments) {
    void* memory = malloc(sizeof(T));
    if (memory == nullptr) return nullptr;
    return Owned<T>(new (memory) T{std::forward<Arguments>(arguments)...});
}

inline Error no_memory() {
    return fail(ENOMEM, "out of memory");
}

}  // namespace verbshare::lease
