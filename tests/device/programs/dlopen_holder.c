/* Loads the library as a language binding would, takes TDs until one is refused, and unloads it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <verbshare.h>

#define CALL(library, name) ((__typeof__(name)*)dlsym(library, #name))

/* The protection of each of libibverbs' mappings. */
static void list_protections(char* list, size_t size) {
    char line[4096];
    FILE* maps = fopen("/proc/self/maps", "re");
    list[0] = '\0';
    while (fgets(line, sizeof line, maps)) {
        if (strstr(line, "/libibverbs.so") && strlen(list) + 64 < size) {
            strncat(list, line, strchr(line, ' ') + 6 - line);
        }
    }
    fclose(maps);
}

static int count_tds(const char* path) {
    void* library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return -1;
    char before[1024];
    char after[1024];
    list_protections(before, sizeof before);

    struct verbshare_lease* lease;
    const struct verbshare_device* device;
    if (CALL(library, verbshare_open)(NULL, &lease) != 0 ||
        CALL(library, verbshare_get_device)(lease, 0, &device) != 0) {
        puts(CALL(library, verbshare_last_error)());
        return -1;
    }
    struct verbshare_td* tds[64];
    int count = 0;
    while (count < 64 && CALL(library, verbshare_alloc_td)(device, &tds[count]) == 0) {
        count++;
    }
    for (int i = 0; i < count; i++) {
        CALL(library, verbshare_free_td)(tds[i]);
    }
    list_protections(after, sizeof after);
    if (strcmp(before, after) != 0) {
        printf("libibverbs was mapped as %s, and is now %s\n", before, after);
        return -1;
    }
    return CALL(library, verbshare_close)(lease) == 0 && dlclose(library) == 0 ? count : -1;
}

int main(int argc, char** argv) {
    if (argc != 2) return 2;
    int first = count_tds(argv[1]);
    printf("%d TDs, then %d\n", first, count_tds(argv[1]));
    return 0;
}
