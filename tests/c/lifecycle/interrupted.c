/* A busy program is interrupted INTERRUPTIONS times at random points: a third each by thread
 * cancellation, by fork, and by exit from a signal handler. Nothing hangs or crashes, and no charge
 * is left behind. SEED chooses the calls and the delays. */
#include "test.h"

#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

/* Handlers that are not async-signal-safe are the subject. NOLINTBEGIN(bugprone-signal-handler) */

enum { SLOTS = 8, LONGEST_DELAY_US = 1000, EXITS_AT_ONCE = 8 };

static uint64_t random_state;
static CUcontext context;

/* The allocator is wrapped, so that entering it twice on one thread fails at once. The real one
 * would only sometimes hang or corrupt its heap. */

static _Thread_local volatile bool in_allocator;
static _Thread_local volatile bool signal_in_allocator;

static void enter_allocator(void) {
    static const char message[] = "the allocator was entered again by an interrupted thread\n";
    if (in_allocator)
        _exit(write(STDOUT_FILENO, message, sizeof message - 1) ? 1 : 2);
    in_allocator = true;
    if (signal_in_allocator)
        raise(SIGALRM);
}

static void *leave_allocator(void *result) {
    in_allocator = false;
    return result;
}

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *block, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void real_free(void *block) __asm__("__libc_free");

void *malloc(size_t size) {
    enter_allocator();
    return leave_allocator(real_malloc(size));
}

void *calloc(size_t count, size_t size) {
    enter_allocator();
    return leave_allocator(real_calloc(count, size));
}

void *realloc(void *block, size_t size) {
    enter_allocator();
    return leave_allocator(real_realloc(block, size));
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    enter_allocator();
    return (*block = leave_allocator(real_memalign(alignment, size))) == NULL;
}

void free(void *block) {
    enter_allocator();
    real_free(block);
    leave_allocator(NULL);
}

/* The busy program. */

typedef struct {
    uint64_t random_state;
    CUdeviceptr blocks[SLOTS];
} worker_t;

static worker_t new_worker(void) {
    return (worker_t){.random_state = random_below(&random_state, UINT64_MAX)};
}

static void make_a_call(worker_t *worker) {
    uint64_t *state = &worker->random_state;
    CUdeviceptr *block = &worker->blocks[random_below(state, SLOTS)];
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = physical_on(0);
    switch (random_below(state, 16)) {
    case 0:
        CHECK(free_bytes() > 0);
        break;
    case 1:
        OK(cuMemCreate(&handle, 2 * MIB, &properties, 0));
        OK(cuMemRelease(handle));
        break;
    case 2:
        trim();
        break;
    case 3:
    case 4:
        if (*block)
            OK(cuMemsetD8(*block, 1, 1));
        break;
    default:
        if (*block)
            OK(cuMemFree(*block));
        *block = *block ? 0 : alloc(random_size(state, 24));
    }
}

static void free_blocks(void *worker) {
    EACH (block, ((worker_t *)worker)->blocks)
        if (*block)
            OK(cuMemFree(*block));
}

static void *work_until_cancelled(void *worker) {
    OK(cuCtxSetCurrent(context));
    pthread_cleanup_push(free_blocks, worker);
    for (;; pthread_testcancel())
        make_a_call(worker);
    pthread_cleanup_pop(0);
}

/* It takes no signals, so they all reach the main thread. */
static pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return thread;
}

static void cancel(pthread_t thread) {
    void *result;
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    CHECK(result == PTHREAD_CANCELED);
}

static void check_nothing_is_held(void) {
    trim();
    COMPARE(stats(0).live, ==, 0);
    COMPARE(stats(0).charged - stats(0).cached, ==, stats(0).overhead);
    check_account(0);
}

static unsigned random_delay_us(void) {
    return 1 + random_below(&random_state, LONGEST_DELAY_US);
}

static void signal_soon(void) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = random_delay_us()}, NULL);
}

/* A process that hangs is killed, unless it calls this again within a minute. */
static void reset_watchdog(void) {
    static timer_t timer;
    static pid_t owner;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    if (owner != getpid())
        CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    owner = getpid();
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = 60}, NULL);
}

/* Cancellation. */

static void cancel_threads(uint64_t count) {
    context = use_device(0);
    for (uint64_t i = 0; i < count; i++) {
        step("cancellation %lu", i);
        reset_watchdog();
        worker_t worker = new_worker();
        pthread_t thread = start_thread(work_until_cancelled, &worker);
        usleep(random_delay_us());
        cancel(thread);
        CHECK_LIVE(0, 0);
    }
    check_nothing_is_held();
}

/* Exit. Blocks are freed by a handler that runs before the shim's, by one that runs after it, and
 * by a destructor. */

static CUdeviceptr kept[3][COUNT(every_size)];

static void free_kept(int moment) {
    EACH (block, kept[moment]) {
        CUresult result = *block ? cuMemFree(*block) : CUDA_SUCCESS;
        if (result != CUDA_ERROR_DEINITIALIZED)
            OK(result);
    }
}

static void early_handler(void) {
    free_kept(0);
}

static void late_handler(void) {
    free_kept(1);
}

__attribute__((destructor)) static void destructor(void) {
    free_kept(2);
}

static void call_exit(int signal) {
    (void)signal;
    exit(0);
}

static void *churn(void *unused) {
    CUdeviceptr block;
    cuCtxSetCurrent(context);
    while (cuMemAlloc(&block, MEDIUM) == CUDA_SUCCESS && cuMemFree(block) == CUDA_SUCCESS)
        usleep(50);
    return unused;
}

static void exit_from_handler(uint64_t round) {
    atexit(late_handler);
    context = use_device(0);
    EACH (moment, kept)
        for (size_t i = 0; i < COUNT(every_size); i++)
            (*moment)[i] = alloc(every_size[i]);
    atexit(early_handler);
    if (round % 2)
        start_thread(churn, NULL);
    signal(SIGALRM, call_exit);
    worker_t worker = new_worker();
    for (signal_soon();;)
        make_a_call(&worker);
}

static void exit_from_the_programs_malloc(uint64_t unused) {
    (void)unused;
    use_device(0);
    alloc(SMALL);
    signal(SIGALRM, call_exit);
    signal_in_allocator = true;
    void *volatile block = malloc(1);
    free(block);
    FAIL("the signal did not come");
}

/* Fork, from a handler on one busy thread while another is busy too. */

static volatile sig_atomic_t child;

static void call_fork(int signal) {
    (void)signal;
    /* The C library's fork takes the allocator's locks, so it would hang without the shim too. */
    child = in_allocator ? -1 : fork();
    if (child == 0) {
        CUdeviceptr block;
        reset_watchdog();
        CHECK(cuMemAlloc(&block, SMALL) != CUDA_SUCCESS);
        exit(0);
    }
}

static void fork_from_handler(uint64_t count) {
    context = use_device(0);
    worker_t own = new_worker(), other = new_worker();
    pthread_t thread = start_thread(work_until_cancelled, &other);
    signal(SIGALRM, call_fork);
    for (uint64_t done = 0; done < count; done += child > 0) {
        step("fork %lu", done);
        reset_watchdog();
        child = 0;
        for (signal_soon(); !child;)
            make_a_call(&own);
        if (child > 0)
            join_process(child);
    }
    cancel(thread);
    free_blocks(&own);
    check_nothing_is_held();
}

/* The first process never starts CUDA, so that its children can. */

static pid_t start(void (*body)(uint64_t), uint64_t argument) {
    uint64_t seed = random_below(&random_state, UINT64_MAX);
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        random_state = seed;
        reset_watchdog();
        body(argument);
        exit(0);
    }
    return pid;
}

static void take_the_whole_limit(uint64_t unused) {
    (void)unused;
    use_device(0);
    alloc((stats(0).limit - stats(0).charged) / (2 * MIB) * (2 * MIB));
}

int main(void) {
    random_state = setting("SEED", 1);
    uint64_t count = setting("INTERRUPTIONS", 90), third = count / 3, exits = count - 2 * third;
    step("cancellation");
    join_process(start(cancel_threads, third));
    step("fork");
    join_process(start(fork_from_handler, third));
    step("exit from malloc");
    join_process(start(exit_from_the_programs_malloc, 0));
    /* Several at once, since an exit may spend its time waiting for a deadline. */
    for (uint64_t started = 0, ended = 0; ended < exits; ended++) {
        for (; started < exits && started < ended + EXITS_AT_ONCE; started++)
            start(exit_from_handler, started);
        int status;
        step("exit %lu", ended);
        CHECK(wait(&status) > 0);
        COMPARE(status, ==, 0);
    }
    step("afterwards");
    join_process(start(take_the_whole_limit, 0));
    printf("%lu interruptions\n", count);
}

/* NOLINTEND(bugprone-signal-handler) */
