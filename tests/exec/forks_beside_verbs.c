/* Forks while another thread opens and closes the lease through the library. A fork waits for
 * those verbs, so it must not have taken the preload's lock, which they need. */
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>
#include <verbshare.h>

static atomic_bool done;

static void* reopen(void* unused) {
    for (int round = 0; round < 5; round++) {
        struct verbshare_lease* lease;
        if (verbshare_open(NULL, &lease) != 0 || verbshare_close(lease) != 0) {
            errx(1, "%s", verbshare_last_error());
        }
    }
    done = 1;
    return unused;
}

int main(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, reopen, NULL) != 0) return 1;
    while (!done) {
        pid_t child = fork();
        if (child == 0) _exit(0);
        if (waitpid(child, NULL, 0) != child) err(1, "fork");
    }
    return pthread_join(thread, NULL);
}
