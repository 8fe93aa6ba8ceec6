#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "uverbs/objects.h"

namespace verbshare {

// A DEVX context. It ends when this object, and every fd and mapping of it elsewhere, has gone. The
// calls are those of uverbs/objects.h. The state machine sees the driver only through this and Nic,
// so that it can be run for very many steps on a model.
class Context {
public:
    // Says whether the context has ended, without keeping it alive.
    using Witness = std::function<bool()>;

    virtual ~Context() = default;

    virtual int fd() const = 0;
    virtual Result<uverbs::Pd> alloc_pd() = 0;
    virtual Result<uint32_t> query_pd(uint32_t handle) = 0;
    virtual Result<uverbs::Mappable> alloc_page(uverbs::PageType type) = 0;
    virtual Result<uverbs::Mappable> alloc_var() = 0;
    virtual Result<std::vector<uint32_t>> list(uverbs::Object type) = 0;
    virtual Result<> destroy(uverbs::Object type, uint32_t handle) = 0;
    virtual Result<Witness> witness() = 0;
};
using ContextPtr = std::shared_ptr<Context>;

class Nic {
public:
    virtual ~Nic() = default;
    virtual Result<ContextPtr> create_context() = 0;
    // Drops a context that a pod has used, at once or soon. Its end frees all that the pod
    // registered, which can take many seconds. The result says whether that is over.
    virtual Context::Witness discard(ContextPtr context) {
        context.reset();
        return [] { return true; };
    }
};

// Whether an allocation failed because the device has none left.
inline bool is_exhausted(int code) {
    return code == ENOMEM || code == ENOSPC || code == EAGAIN;
}

}  // namespace verbshare
