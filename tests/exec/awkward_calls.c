/* awkward-calls MOMENT: calls the functions that the first stage replaces, for the first time, at
 * a moment when a careless replacement would crash or hang. Prints "ok" if they all worked.
 * awkward-calls racing MODULE: loads the module amid signals, forks and opens of the device. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_int rounds, failures;

static void* make_calls(void* unused) {
    struct stat status;
    int unread = -1;
    errno = EDOM;
    int fd = open("/proc/self/exe", O_RDONLY);
    failures += fd < 0 || stat("/", &status) != 0 || ioctl(fd, FIONREAD, &unread) != 0 ||
                unread <= 0 || getenv("NO_SUCH_VARIABLE") != NULL || errno != EDOM;
    close(fd);
    rounds++;
    return unused;
}

static void handle(int number, void (*handler)(int)) {
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
    raise(number);
}

static void before_constructors(int argc, char** argv) {
    if (argc > 1 && !strcmp(argv[1], "before-constructors")) make_calls(NULL);
}
__attribute__((section(".preinit_array"),
               used)) static void (*const early)(int, char**) = before_constructors;

static void on_signal(int number) {
    (void)number;
    int errno_before = errno;
    make_calls(NULL);
    errno = errno_before;
}

static int in_another_thread(struct dl_phdr_info* object, size_t size, void* unused) {
    (void)object, (void)size;
    pthread_t thread;
    if (pthread_create(&thread, NULL, make_calls, unused) == 0) pthread_join(thread, NULL);
    return 1;
}

static void after_vfork(void) {
    /* NOLINTBEGIN: what a child of vfork must not do is the point */
    pid_t child = vfork();
    if (child == 0) _exit(make_calls(NULL) != NULL);
    /* NOLINTEND */
    int status = -1;
    waitpid(child, &status, 0);
    failures += status != 0;
    make_calls(NULL);
}

static void with_dlerror_pending(void) {
    failures += dlopen("no-such-library", RTLD_NOW) != NULL;
    make_calls(NULL);
    failures += dlerror() == NULL;
}

/* One at a time, so that a slow machine does not spend all of it in the handler. */
static void keep_interrupting(int number) {
    on_signal(number);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 2000}}, NULL);
}

static void* open_node(void* unused) {
    failures += open("/dev/infiniband/uverbs0", O_RDWR | O_CLOEXEC) < 0;
    return unused;
}

static void race_to_load(const char* module) {
    handle(SIGALRM, keep_interrupting);
    pthread_t threads[4];
    for (int index = 0; index < 4; index++) {
        pthread_create(&threads[index], NULL, open_node, NULL);
    }
    pid_t child = fork();
    if (child == 0) _exit(make_calls(NULL) != NULL || failures != 0);
    failures += dlopen(module, RTLD_NOW) == NULL;
    for (int index = 0; index < 4; index++) {
        pthread_join(threads[index], NULL);
    }
    int status = -1;
    waitpid(child, &status, 0);
    failures += status != 0;
    signal(SIGALRM, SIG_IGN);
}

int main(int argc, char** argv) {
    const char* moment = argc > 1 ? argv[1] : "";
    if (!strcmp(moment, "in-a-signal-handler")) handle(SIGUSR1, on_signal);
    if (!strcmp(moment, "while-the-linker-is-locked")) dl_iterate_phdr(in_another_thread, NULL);
    if (!strcmp(moment, "after-vfork")) after_vfork();
    if (!strcmp(moment, "with-dlerror-pending")) with_dlerror_pending();
    if (!strcmp(moment, "racing") && argc > 2) race_to_load(argv[2]);
    puts(rounds > 0 && failures == 0 ? "ok" : "failed");
    return 0;
}
