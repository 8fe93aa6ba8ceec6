#pragma once

#include <dlfcn.h>

#include <atomic>

namespace verbshare::sim {

// The definition of a libc function that comes after the shim's. It is looked up at its first use,
// because another library's constructor may call it before ours would run.
template <typename Result, typename... Arguments>
class Next {
public:
    constexpr explicit Next(const char* name) : name_(name) {}

    template <typename... More>
    Result operator()(Arguments... arguments, More... more) {
        void* function = function_.load(std::memory_order_relaxed);
        if (function == nullptr) {
            function = dlsym(RTLD_NEXT, name_);
            function_.store(function, std::memory_order_relaxed);
        }
        if constexpr (sizeof...(More) == 0) {
            return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
        } else {
            return reinterpret_cast<Result (*)(Arguments..., ...)>(function)(arguments..., more...);
        }
    }

private:
    const char* name_;
    std::atomic<void*> function_ = nullptr;
};

}  // namespace verbshare::sim
