/* Prevents side effects in a trial or a retry of a program. `program_start.c` includes it.

   Landlock limits writes to one directory. A seccomp filter passes the system calls that affect
   only the caller, and hands every other one to a supervisor thread, which reads its arguments. */
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

/* The Landlock and seccomp interfaces are defined here, because older Linux headers lack them. */
enum { CREATE_RULESET = 444, ADD_RULE = 445, RESTRICT_SELF = 446 };
enum { QUERY_VERSION = 1, PATH_BENEATH = 1 };
enum { WRITE = 1 << 1, REMOVE_OR_CREATE = 0x1ff0, REFER = 1 << 13, TRUNCATE = 1 << 14 };
enum { SET_FILTER = 1, KEEP_SPECULATION = 4, NEW_LISTENER = 8, CONTINUE_FLAG = 1 };
enum { FILTER_ALLOW = 0x7fff0000, FILTER_NOTIFY = 0x7fc00000 };
enum { FIRST_RECENT_CALL = 424, PIDFD_OPEN = 434, CLONE3 = 435, CLOSE_RANGE = 436 };
enum { FACCESSAT2 = 439, EPOLL_PWAIT2 = 441, FUTEX_WAITV = 449, FCHMODAT2 = 452 };

struct seccomp_request {
    uint64_t id;
    uint32_t pid, flags, number, architecture;
    uint64_t address, arguments[6];
};
struct seccomp_response {
    uint64_t id;
    int64_t value;
    int32_t error;
    uint32_t flags;
};

/* In a trial Landlock limits these. In a retry the supervisor does. */
static const unsigned DIRECTORY_CALLS[] = {
    SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat, SYS_symlinkat,
#if defined(__x86_64__)
    SYS_mkdir, SYS_rmdir, SYS_mknod, SYS_unlink, SYS_rename, SYS_link, SYS_symlink,
#endif
};

static const unsigned ALLOWED_CALLS[] = {
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
    SYS_preadv2, SYS_pwritev2, SYS_close, CLOSE_RANGE, SYS_lseek, SYS_dup, SYS_dup3, SYS_pipe2,
    SYS_sendfile, SYS_splice, SYS_tee, SYS_vmsplice, SYS_copy_file_range, SYS_fsync, SYS_fdatasync,
    SYS_sync_file_range, SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_readahead, SYS_umask,
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, FACCESSAT2,
    SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_readlinkat, SYS_getxattr, SYS_lgetxattr,
    SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr,

    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore,
    SYS_mlock, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier, SYS_memfd_create,
    SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy,

    SYS_clone, CLONE3, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid,
    SYS_futex, FUTEX_WAITV, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_prctl,
    SYS_personality, PIDFD_OPEN, SYS_setrlimit, SYS_sched_yield, SYS_restart_syscall,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigsuspend, SYS_rt_sigpending,
    SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_signalfd4,

    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getsid, SYS_getuid, SYS_geteuid,
    SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_capget, SYS_getrlimit,
    SYS_getrusage, SYS_getpriority, SYS_getcpu, SYS_getrandom, SYS_uname, SYS_sysinfo, SYS_times,
    SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_getattr,
    SYS_sched_get_priority_min, SYS_sched_get_priority_max,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid,

    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_nanosleep, SYS_clock_nanosleep,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime,
    SYS_timer_getoverrun, SYS_timer_delete, SYS_timerfd_create, SYS_timerfd_settime,
    SYS_timerfd_gettime, SYS_ppoll, SYS_pselect6, SYS_eventfd2, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_pwait, EPOLL_PWAIT2,

    /* The only sockets that can be made are connected pairs. */
    SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg, SYS_shutdown, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_setsockopt,
#if defined(__x86_64__)
    SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_getdents, SYS_dup2, SYS_pipe, SYS_fork,
    SYS_vfork, SYS_arch_prctl, SYS_getpgrp, SYS_time, SYS_alarm, SYS_pause, SYS_poll, SYS_select,
    SYS_eventfd, SYS_signalfd, SYS_epoll_create, SYS_epoll_wait,
#endif
};

#define ARRAY_LENGTH(array) (sizeof array / sizeof *array)

/* What the supervisor does with a call. Any other value is an errno to fail it with. */
enum { EXECUTE = -1, SKIP = 0 };

static struct {
    const char *writable; /* the canonical path of a directory or file, or "" */
    int is_retry, listener;
    _Atomic int has_denied;
    sem_t has_listener;
} sandbox;

static int has_prefix(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

static int is_writable(const char *path) {
    size_t length = strlen(sandbox.writable);
    return length && has_prefix(path, sandbox.writable) && (!path[length] || path[length] == '/');
}

static int is_descendant(pid_t pid) {
    for (int depth = 0; pid > 1 && depth < 1000; depth++) {
        char line[512];
        snprintf(line, sizeof line, "/proc/%d/stat", pid);
        int descriptor = open(line, O_RDONLY | O_CLOEXEC);
        ssize_t size = read(descriptor, line, sizeof line - 1);
        close(descriptor);
        line[size > 0 ? size : 0] = 0;
        const char *name_end = strrchr(line, ')');
        if (!name_end || sscanf(name_end, ") %*c %d", &pid) != 1) return 0;
        if (pid == getpid()) return 1;
    }
    return 0;
}

/* Like realpath, but the last component need not exist. */
static int resolve_path(char *path, char resolved[2 * PATH_MAX]) {
    if (realpath(path, resolved)) return 1;
    char *slash = strrchr(path, '/');
    *slash = 0;
    int exists = realpath(*path ? path : "/", resolved) != NULL;
    *slash = '/';
    if (exists) strncat(resolved, slash, NAME_MAX + 1);
    return exists;
}

/* Reads a path argument of the process `pid`, and makes it valid in this process. */
static int read_path(pid_t pid, int directory, uint64_t address, char path[2 * PATH_MAX]) {
    char argument[PATH_MAX] = "";
    sprintf(path, "/proc/%d/mem", pid);
    int memory = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = pread(memory, argument, sizeof argument - 1, address);
    close(memory);
    if (*argument == '/') strcpy(path, argument);
    else if (directory == AT_FDCWD) sprintf(path, "/proc/%d/cwd/%s", pid, argument);
    else sprintf(path, "/proc/%d/fd/%d/%s", pid, directory, argument);
    return size > 0;
}

static int is_stateless_device(const struct stat *status) { /* null, zero, full, random, urandom */
    unsigned number = minor(status->st_rdev);
    return S_ISCHR(status->st_mode) && major(status->st_rdev) == 1 &&
           (number == 3 || number == 5 || (number >= 7 && number <= 9));
}

/* Returns EXECUTE, or the errno with which opening the path at `address` must fail. */
static int check_open(pid_t pid, int directory, uint64_t address, int flags) {
    char path[2 * PATH_MAX], resolved[2 * PATH_MAX];
    if (flags & (O_PATH | O_DIRECTORY)) return EXECUTE; /* O_TMPFILE has the second bit too */
    if (!read_path(pid, directory, address, path)) return EACCES;
    if (has_prefix(path, "/dev/std") || has_prefix(path, "/dev/fd/") ||
        has_prefix(path, "/proc/self/fd/"))
        return EXECUTE; /* a descriptor that it holds already */
    struct stat status;
    int exists = !stat(path, &status);
    if (exists && is_stateless_device(&status)) return EXECUTE;
    /* Reading a named pipe or a device would take data from its real reader. */
    int is_special = exists && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
    if (!is_special && !(flags & (O_ACCMODE | O_CREAT | O_TRUNC))) return EXECUTE;
    if (!resolve_path(path, resolved)) return errno;
    return is_writable(resolved) ? EXECUTE : EACCES;
}

/* Returns EXECUTE, SKIP (succeed without effect), or the errno with which the call must fail. */
static int check_call(const struct seccomp_request *call) {
    const uint64_t *arguments = call->arguments;
    int first = arguments[0], second = arguments[1];
    if (call->architecture != ARCHITECTURE) return ENOSYS;
    for (size_t index = 0; index < ARRAY_LENGTH(DIRECTORY_CALLS); index++)
        if (call->number == DIRECTORY_CALLS[index]) return sandbox.has_denied ? EACCES : EXECUTE;
    switch (call->number) {
    case SYS_openat: return check_open(call->pid, first, arguments[1], arguments[2]);
    case SYS_truncate: return check_open(call->pid, AT_FDCWD, arguments[0], O_TRUNC);
#if defined(__x86_64__)
    case SYS_open: return check_open(call->pid, AT_FDCWD, arguments[0], second);
    case SYS_creat: return check_open(call->pid, AT_FDCWD, arguments[0], O_CREAT);
    case SYS_chmod: case SYS_chown: case SYS_lchown: case SYS_utime: case SYS_utimes:
    case SYS_futimesat:
#endif
    /* Landlock does not cover metadata or locks, and no comparison of outputs reads them. */
    case SYS_fchmod: case SYS_fchmodat: case FCHMODAT2: case SYS_fchown: case SYS_fchownat:
    case SYS_utimensat: case SYS_setxattr: case SYS_lsetxattr: case SYS_fsetxattr:
    case SYS_removexattr: case SYS_lremovexattr: case SYS_fremovexattr: case SYS_flock:
    case SYS_sync: case SYS_syncfs:
    /* A process that left the group would outlive the trial. */
    case SYS_setsid: case SYS_setpgid:
        return SKIP;
    case SYS_fcntl:
        switch (second) {
        case F_SETLK: case F_SETLKW: case F_OFD_SETLK: case F_OFD_SETLKW: return SKIP;
        case F_SETOWN: case F_SETOWN_EX: case F_SETLEASE: return EPERM; /* these send SIGIO */
        }
        return EXECUTE;
    case SYS_ioctl:
        switch (second & 0xffff) { /* without the size, which varies with the C library */
        case TCGETS: case 0x542a /* TCGETS2 */: case TIOCGWINSZ: case TIOCGPGRP: case FIONREAD:
        case FIONBIO: case FIOCLEX: case FIONCLEX:
            return EXECUTE;
        }
        return ENOTTY;
    case SYS_socketpair: /* a datagram socket could send to any address */
        return first == AF_UNIX && ((second & 15) == SOCK_STREAM || (second & 15) == SOCK_SEQPACKET)
                   ? EXECUTE : EACCES;
    case SYS_kill: case SYS_tkill: case SYS_tgkill: case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo:
        return (pid_t)call->pid == getpid() || is_descendant(first) ? EXECUTE : EPERM;
    case SYS_prlimit64: case SYS_sched_setaffinity: case SYS_sched_setscheduler:
    case SYS_sched_setparam: case SYS_sched_setattr:
        return !first || is_descendant(first) ? EXECUTE : EPERM;
    case SYS_setpriority:
        return first == PRIO_PROCESS && (!second || is_descendant(second)) ? EXECUTE : EPERM;
    }
    return call->number < FIRST_RECENT_CALL ? EPERM : ENOSYS; /* libraries fall back on ENOSYS */
}

static void *supervise_calls(void *unused) {
    while (sem_wait(&sandbox.has_listener)) continue;
    for (;;) {
        struct seccomp_request call = {0};
        if (ioctl(sandbox.listener, _IOWR('!', 0, struct seccomp_request), &call)) {
            if (errno == EINTR || errno == ENOENT) continue; /* its caller was interrupted */
            perror("the sandbox's supervisor failed");
            _exit(SANDBOX_FAILURE);
        }
        int action = check_call(&call);
        /* A retry's result counts until a call is denied, so execute the idempotent calls. */
        if (action == SKIP && sandbox.is_retry && !sandbox.has_denied) action = EXECUTE;
        if (action > 0 && action != ENOENT) sandbox.has_denied = 1;
        struct seccomp_response response = {.id = call.id};
        if (action == EXECUTE) response.flags = CONTINUE_FLAG;
        else response.error = -action;
        ioctl(sandbox.listener, _IOWR('!', 1, struct seccomp_response), &response);
    }
}

static int install_filter(void) {
    enum { NUMBER_OFFSET = 0, ARCHITECTURE_OFFSET = 4, SECOND_ARGUMENT_OFFSET = 24 };
    struct sock_filter code[2 * (ARRAY_LENGTH(ALLOWED_CALLS) + ARRAY_LENGTH(DIRECTORY_CALLS)) + 10];
    struct sock_filter *end = code;
#define EMIT(operation, operand, if_true, if_false) \
    (*end++ = (struct sock_filter){operation, if_true, if_false, operand})
    EMIT(BPF_LD | BPF_W | BPF_ABS, ARCHITECTURE_OFFSET, 0, 0);
    EMIT(BPF_JMP | BPF_JEQ, ARCHITECTURE, 1, 0);
    EMIT(BPF_RET, FILTER_NOTIFY, 0, 0);
    EMIT(BPF_LD | BPF_W | BPF_ABS, NUMBER_OFFSET, 0, 0);
    for (size_t index = 0; index < ARRAY_LENGTH(ALLOWED_CALLS); index++) {
        EMIT(BPF_JMP | BPF_JEQ, ALLOWED_CALLS[index], 0, 1);
        EMIT(BPF_RET, FILTER_ALLOW, 0, 0);
    }
    for (size_t index = 0; index < ARRAY_LENGTH(DIRECTORY_CALLS); index++) {
        EMIT(BPF_JMP | BPF_JEQ, DIRECTORY_CALLS[index], 0, 1);
        EMIT(BPF_RET, sandbox.is_retry ? FILTER_NOTIFY : FILTER_ALLOW, 0, 0);
    }
    /* A signal can interrupt a supervised call, and shells do not expect that of these fcntls. */
    EMIT(BPF_JMP | BPF_JEQ, SYS_fcntl, 0, 4);
    EMIT(BPF_LD | BPF_W | BPF_ABS, SECOND_ARGUMENT_OFFSET, 0, 0);
    EMIT(BPF_JMP | BPF_JEQ, F_DUPFD_CLOEXEC, 1, 0);
    EMIT(BPF_JMP | BPF_JGT, F_SETFL, 1, 0);
    EMIT(BPF_RET, FILTER_ALLOW, 0, 0);
    EMIT(BPF_RET, FILTER_NOTIFY, 0, 0);
    struct sock_fprog filter = {end - code, code};
    return syscall(SYS_seccomp, SET_FILTER, NEW_LISTENER | KEEP_SPECULATION, &filter);
}

static int allow_writes(long ruleset, const char *path, uint64_t rights) {
    struct __attribute__((packed)) {
        uint64_t rights;
        int32_t descriptor;
    } rule = {rights, open(path, O_PATH | O_CLOEXEC)};
    return syscall(ADD_RULE, ruleset, PATH_BENEATH, &rule, 0);
}

static int restrict_writes(const char *directory) {
    long version = syscall(CREATE_RULESET, NULL, 0, QUERY_VERSION);
    if (version < 1) return -1;
    uint64_t writes = WRITE | REMOVE_OR_CREATE | (version > 1) * REFER | (version > 2) * TRUNCATE;
    long ruleset = syscall(CREATE_RULESET, &writes, sizeof writes, 0);
    allow_writes(ruleset, "/dev/null", writes & (WRITE | TRUNCATE));
    return allow_writes(ruleset, directory, writes) || syscall(RESTRICT_SELF, ruleset, 0);
}

static void require_feature(int succeeded, const char *feature) {
    if (succeeded) return;
    fprintf(stderr, "%s is not available (%s)\n", feature, strerror(errno));
    _exit(SANDBOX_FAILURE);
}

/* Confines the calling thread and its descendants, or exits with SANDBOX_FAILURE. */
static void enter_sandbox(const char *writable, int is_retry) {
    pthread_t supervisor; /* started first, since a thread inherits the restrictions */
    sandbox.writable = writable, sandbox.is_retry = is_retry;
    sem_init(&sandbox.has_listener, 0, 0);
    require_feature(!(errno = pthread_create(&supervisor, NULL, supervise_calls, NULL)),
                    "a thread");
    require_feature(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "PR_SET_NO_NEW_PRIVS");
    require_feature(is_retry || !restrict_writes(writable), "Landlock");
    require_feature((sandbox.listener = install_filter()) >= 0, "seccomp user notification");
    sem_post(&sandbox.has_listener);
}
