#include "native/preload/successor.h"

#include <link.h>

#include <cstdint>

// Its address is null until this library has been relocated.
#pragma weak _r_debug

extern "C" [[gnu::visibility("hidden")]] Elf64_Dyn own_dynamic_section[] __asm__("_DYNAMIC");

namespace verbshare::preload {
namespace {

template <typename T>
const T* table_of(const link_map& object, int64_t tag) {
    for (const Elf64_Dyn* entry = object.l_ld; entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag != tag) continue;
        // The dynamic linker has added the base already, unless the section is read-only.
        const auto address = static_cast<intptr_t>(entry->d_un.d_ptr);
        const auto base = static_cast<intptr_t>(object.l_addr);
        return reinterpret_cast<const T*>(address < base ? base + address : address);
    }
    return nullptr;
}

// The symbols among which `name` must be, if the object has it.
struct Candidates {
    uint32_t first = 0;
    uint32_t end = 0;
};

Candidates candidates_for(const link_map& object, const char* name) {
    const auto* header = table_of<uint32_t>(object, DT_GNU_HASH);
    if (header == nullptr) {
        // The second word of the older kind of table counts all symbols.
        const auto* older = table_of<uint32_t>(object, DT_HASH);
        return {0, older != nullptr ? older[1] : 0};
    }
    const uint32_t bucket_count = header[0], first_hashed = header[1], filter_words = header[2];
    const uint32_t* buckets = header + 4 + 2 * filter_words;
    const uint32_t* chains = buckets + bucket_count;
    uint32_t hash = 5381;
    for (; *name != '\0'; ++name) {
        hash = hash * 33 + *name;
    }
    const uint32_t first = bucket_count != 0 ? buckets[hash % bucket_count] : 0;
    if (first == 0) return {};
    uint32_t last = first;
    while (chains[last - first_hashed] % 2 == 0) {  // an odd entry ends a chain
        ++last;
    }
    return {first, last + 1};
}

// Any version will do: libc has one of each function that we replace.
void* function_in(const link_map& object, const char* name) {
    const auto* symbols = table_of<Elf64_Sym>(object, DT_SYMTAB);
    const auto* names = table_of<char>(object, DT_STRTAB);
    for (auto [index, end] = candidates_for(object, name); index < end; ++index) {
        const Elf64_Sym& symbol = symbols[index];
        if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
        const char* rest = after_prefix(names + symbol.st_name, name);
        if (rest != nullptr && *rest == '\0') {
            return reinterpret_cast<void*>(object.l_addr + symbol.st_value);
        }
    }
    return nullptr;
}

}  // namespace

// The objects that a program starts with are listed in the order of search, and are never unloaded.
// Those after libc may be, so the walk ends there.
void* find_successor(const char* name) {
    const link_map* object = &_r_debug != nullptr ? _r_debug.r_map : nullptr;
    while (object != nullptr && object->l_ld != own_dynamic_section) {
        object = object->l_next;
    }
    while (object != nullptr && (object = object->l_next) != nullptr) {
        if (void* function = function_in(*object, name)) return function;
        if (function_in(*object, "gnu_get_libc_version") != nullptr) break;
    }
    return nullptr;
}

}  // namespace verbshare::preload
