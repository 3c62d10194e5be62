/* A seccomp filter for replays, which rerun the job's records and so must have no side effects. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_rseq
#define SYS_rseq SYS_getpid
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ON_SYSCALL(name, action) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), RETURN(action)
#define ALLOW(name) ON_SYSCALL(name, SECCOMP_RET_ALLOW)
/* Allows the call if `test` on the low 32 bits of an argument gives `expected`. */
#define ALLOW_IF(name, argument, test, value, expected)                             \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 4), LOAD(args[argument]),    \
        BPF_JUMP(BPF_JMP | test | BPF_K, value, !(expected), expected),             \
        RETURN(SECCOMP_RET_ALLOW), LOAD(nr)

enum { MODIFYING_FLAGS = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC };

/* Makes any system call that could have an effect outside this process raise SIGSYS.
   Only the two descriptors may be written to. Returns 0 on success. */
static int iodc_deny_side_effects(int report_fd, int result_fd) {
    struct sock_filter filter[] = {
        LOAD(nr),
        /* Memory, signals, time and threads. */
        ALLOW(brk), ALLOW(mmap), ALLOW(munmap), ALLOW(mremap), ALLOW(mprotect), ALLOW(madvise),
        ALLOW(rt_sigaction), ALLOW(rt_sigprocmask), ALLOW(rt_sigreturn), ALLOW(sigaltstack),
        ALLOW(clock_gettime), ALLOW(clock_getres), ALLOW(gettimeofday), ALLOW(clock_nanosleep),
        ALLOW(nanosleep), ALLOW(timer_create), ALLOW(timer_settime), ALLOW(timer_delete),
        ALLOW(restart_syscall), ALLOW(futex), ALLOW(set_robust_list), ALLOW(rseq),
        ALLOW(sched_yield), ALLOW(sched_getaffinity), ALLOW(sched_setaffinity), ALLOW(getcpu),
        ALLOW(mbind), ALLOW(get_mempolicy), ALLOW(exit), ALLOW(exit_group),
        /* The filter cannot read the flags of clone3. After ENOSYS, libc falls back to clone. */
        ON_SYSCALL(clone3, SECCOMP_RET_ERRNO | ENOSYS),
        ALLOW_IF(clone, 0, BPF_JSET, CLONE_THREAD, 1),
        ALLOW_IF(tgkill, 0, BPF_JEQ, getpid(), 1),
        /* Reading. */
        ALLOW(read), ALLOW(pread64), ALLOW(lseek), ALLOW(close), ALLOW(fstat), ALLOW(newfstatat),
        ALLOW(getdents64), ALLOW(getcwd), ALLOW(readlinkat), ALLOW(faccessat), ALLOW(getrandom),
        ALLOW(getpid), ALLOW(gettid), ALLOW(getuid), ALLOW(geteuid), ALLOW(getgid), ALLOW(getegid),
        ALLOW(uname), ALLOW(sysinfo), ALLOW(getrusage), ALLOW(prlimit64),
        ALLOW(readv), ALLOW(statx), ALLOW(getppid), ALLOW(sched_getparam),
        ALLOW(sched_getscheduler),
        ALLOW_IF(openat, 2, BPF_JSET, MODIFYING_FLAGS, 0),
#ifdef SYS_open
        ALLOW(stat), ALLOW(lstat), ALLOW(access), ALLOW(readlink), ALLOW(pause),
        ALLOW_IF(open, 1, BPF_JSET, MODIFYING_FLAGS, 0),
#endif
        ALLOW_IF(write, 0, BPF_JEQ, report_fd, 1),
        ALLOW_IF(write, 0, BPF_JEQ, result_fd, 1),
        RETURN(SECCOMP_RET_TRAP),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0);
}
