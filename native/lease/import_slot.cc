// A library calls another's function through a slot of its global offset table. Exporting our own
// ioctl or getenv would fill that slot only if this library came before libc in the search order,
// and under dlopen it never does. So we find the slot as the dynamic linker does, by its
// relocation, and store another address in it. No other library's calls are affected.
#include "native/lease/import_slot.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <span>

#include "native/lease/process.h"

namespace verbshare::lease {
namespace {

static_assert(sizeof(void*) == 8, "only 64-bit ELF with RELA relocations is read here");

struct LoadedObject {
    const char* soname = nullptr;
    uintptr_t base = 0;
    std::span<const Elf64_Phdr> segments;

    const Elf64_Phdr* segment(uint32_t type) const {
        const auto found = std::ranges::find(segments, type, &Elf64_Phdr::p_type);
        return found != segments.end() ? &*found : nullptr;
    }

    bool contains(uintptr_t address) const {
        return std::ranges::any_of(segments, [&](const Elf64_Phdr& part) {
            return part.p_type == PT_LOAD && address - (base + part.p_vaddr) < part.p_memsz;
        });
    }

    // The value of the first entry with that tag that `wanted` accepts, or 0.
    template <typename Predicate>
    uint64_t value(int64_t tag, Predicate wanted) const {
        const Elf64_Phdr* dynamic = segment(PT_DYNAMIC);
        if (dynamic == nullptr) return 0;
        for (const auto* entry = reinterpret_cast<const Elf64_Dyn*>(base + dynamic->p_vaddr);
             entry->d_tag != DT_NULL; ++entry) {
            if (entry->d_tag == tag && wanted(entry->d_un.d_val)) return entry->d_un.d_val;
        }
        return 0;
    }
    uint64_t value(int64_t tag) const {
        return value(tag, [](uint64_t) { return true; });
    }

    // Whether an entry with that tag has `soname`.
    bool names_soname(int64_t tag) const {
        return value(tag, [this](uint64_t name) {
                   return strcmp(table<char>(DT_STRTAB) + name, soname) == 0;
               }) != 0;
    }

    // Some dynamic linkers have added the base to these addresses already.
    template <typename T>
    const T* table(int64_t tag) const {
        const uintptr_t address = value(tag);
        return reinterpret_cast<const T*>(contains(address) ? address : base + address);
    }
};

int match_soname(dl_phdr_info* info, size_t /*size*/, void* wanted) {
    LoadedObject& object = *static_cast<LoadedObject*>(wanted);
    object.base = info->dlpi_addr;
    object.segments = {info->dlpi_phdr, info->dlpi_phnum};
    return object.names_soname(DT_SONAME);
}

struct Dependent {
    LoadedObject object;
    size_t to_skip;
    Text<PATH_MAX> path{""};  // empty for the program
};

int match_dependent(dl_phdr_info* info, size_t /*size*/, void* wanted) {
    Dependent& dependent = *static_cast<Dependent*>(wanted);
    dependent.object.base = info->dlpi_addr;
    dependent.object.segments = {info->dlpi_phdr, info->dlpi_phnum};
    if (!dependent.object.names_soname(DT_NEEDED) || dependent.to_skip-- != 0) return 0;
    dependent.path.append(info->dlpi_name);
    return 1;
}

// The slot is among the PLT's relocations, or among the others in a build with -fno-plt.
void** find_slot(const LoadedObject& object, const char* symbol) {
    const auto* symbols = object.table<Elf64_Sym>(DT_SYMTAB);
    const auto* names = object.table<char>(DT_STRTAB);
    for (const auto& [start, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
        const std::span relocations(object.table<Elf64_Rela>(start),
                                    object.value(size) / sizeof(Elf64_Rela));
        for (const Elf64_Rela& relocation : relocations) {
            if (strcmp(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name, symbol) == 0) {
                return reinterpret_cast<void**>(object.base + relocation.r_offset);
            }
        }
    }
    return nullptr;
}

// The dynamic linker makes the whole pages of the RELRO segment read-only.
bool is_read_only(const LoadedObject& object, uintptr_t page, uintptr_t page_mask) {
    const Elf64_Phdr* relro = object.segment(PT_GNU_RELRO);
    if (relro == nullptr) return false;
    const uintptr_t start = object.base + relro->p_vaddr;
    return page >= (start & page_mask) && page < ((start + relro->p_memsz) & page_mask);
}

bool store(const LoadedObject& object, void** slot, void* replacement) {
    const auto page_size = static_cast<uintptr_t>(getpagesize());
    const uintptr_t page = reinterpret_cast<uintptr_t>(slot) & ~(page_size - 1);
    const bool read_only = is_read_only(object, page, ~(page_size - 1));
    if (read_only &&
        mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ | PROT_WRITE) != 0) {
        return false;
    }
    __atomic_store_n(slot, replacement, __ATOMIC_RELEASE);
    if (read_only) mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ);
    return true;
}

}  // namespace

Result<> repoint_import(const char* soname, const char* symbol, void* replacement,
                        void*& previous) {
    const auto cannot = [&](const auto&... reason) {
        return fail(EOPNOTSUPP, "cannot lend pages through ", soname, ": ", reason...);
    };
    LoadedObject object{.soname = soname};
    if (dl_iterate_phdr(match_soname, &object) == 0) {
        return cannot("no such library is loaded").with_fix("link rdma-core's shared libraries");
    }
    void** slot = find_slot(object, symbol);
    if (slot == nullptr)
        return cannot("it does not import ", symbol).with_fix("use a stock rdma-core");

    // With lazy binding, a slot that was never used leads to the resolver, which would overwrite
    // it.
    previous = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
    if (object.contains(reinterpret_cast<uintptr_t>(previous))) {
        previous = dlsym(RTLD_DEFAULT, symbol);
    }

    if (store(object, slot, replacement)) return {};
    return cannot("mprotect was refused").with_fix("allow it in the container's security policy");
}

void repoint_in_dependents(const char* soname, const char* symbol, void* original,
                           void* replacement, std::atomic<void*>& next) {
    for (size_t index = 0;; ++index) {
        Dependent dependent{{.soname = soname}, index};
        if ((Unforkable(), dl_iterate_phdr(match_dependent, &dependent)) == 0) return;
        // This waits for a thread that is still relocating the object, and keeps it loaded.
        void* handle = dlopen(dependent.path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
        if (handle == nullptr) continue;
        link_map* map = nullptr;
        if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && map->l_addr == dependent.object.base) {
            const ProcessLock lock;
            if (void** slot = find_slot(dependent.object, symbol)) {
                void* called = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
                const bool is_unbound =
                    called == nullptr ||
                    dependent.object.contains(reinterpret_cast<uintptr_t>(called));
                if (is_unbound) called = original;
                if (next == nullptr) next = called;
                if (called == next || called == original)
                    store(dependent.object, slot, replacement);
            }
        }
        dlclose(handle);
    }
}

// A child would inherit the dynamic linker's lock, locked.
uint64_t count_loads() {
    const Unforkable unforkable;
    uint64_t loads = 0;
    const auto read_count = [](dl_phdr_info* info, size_t /*size*/, void* count) {
        *static_cast<uint64_t*>(count) = info->dlpi_adds;
        return 1;
    };
    dl_iterate_phdr(read_count, &loads);
    return loads;
}

}  // namespace verbshare::lease
