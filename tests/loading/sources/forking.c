/* forking PLUGIN NAMESPACE: opens the plug-in deeply, and forks while another thread holds the lock
 * of dl_iterate_phdr, which the child can then never take. The child calls dlsym. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static sem_t holding, forked;

static int hold(struct dl_phdr_info *info, size_t size, void *data) {
    (void)info, (void)size, (void)data;
    sem_post(&holding);
    sem_wait(&forked);
    return 1;
}

static void *iterate(void *unused) {
    dl_iterate_phdr(hold, NULL);
    return unused;
}

int main(int count, char **words) {
    pthread_t thread;
    int status = 1;
    void *plugin = dlmopen(strtol(words[count - 1], NULL, 10), words[1], RTLD_NOW | RTLD_DEEPBIND);
    if (!plugin || sem_init(&holding, 0, 0) || sem_init(&forked, 0, 0) ||
        pthread_create(&thread, NULL, iterate, NULL))
        return 2;
    sem_wait(&holding);
    if (fork() == 0) {
        alarm(10);
        _exit(!dlsym(plugin, "run"));
    }
    sem_post(&forked);
    wait(&status);
    pthread_join(thread, NULL);
    return status != 0;
}
