/* Starts a user's program in one of three modes.

     program_start serve PARENT COMMAND...
         Executes the command, which is killed if the process PARENT dies.
     program_start retry PARENT WRITABLE COMMAND...
         Runs the command after a failed run, and exits with its status. It may write only to
         WRITABLE, a file or a directory. If it succeeds though a side effect was denied, its work
         is incomplete, and this exits with SANDBOX_FAILURE.
     program_start trial DIRECTORY STDIN STDOUT MEMORY FILE_SIZE CPU_SECONDS COMMAND...
         Runs the command under limits, with no side effect outside DIRECTORY, and prints its
         status, its wall time and its CPU time. STDIN and STDOUT are descriptors.

   `-C DIRECTORY` before the mode sets the working directory, which posix_spawn cannot.
   Where there is no sandbox, the last two exit with SANDBOX_FAILURE and do not run the command. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SANDBOX_FAILURE = 125 };
#include "program_sandbox.c"

static void lower_limit(int resource, rlim_t max_value) {
    struct rlimit limits;
    getrlimit(resource, &limits);
    if (max_value < limits.rlim_cur) limits.rlim_cur = max_value;
    setrlimit(resource, &limits);
}

static void execute_command(char **command) {
    execvp(command[0], command);
    int is_missing = errno == ENOENT;
    perror(command[0]);
    _exit(is_missing ? 127 : 126);
}

static double read_wall_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void die_with_parent(pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(126);
}

static void exit_by_signal(int signal_number) {
    signal(signal_number, SIG_DFL);
    raise(signal_number);
    _exit(128 + signal_number);
}

/* Returns the child's exit status, or the negated number of the signal that killed it. */
static int wait_for_child(pid_t child, struct rusage *usage) {
    int status;
    if (child < 0 || wait4(child, &status, 0, usage) < 0) {
        perror("fork");
        _exit(1);
    }
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

/* The failed run may have written to these, and the sandbox cannot restrict an open descriptor. */
static void close_inherited_files(void) {
    DIR *directory = opendir("/proc/self/fd");
    require_feature(directory != NULL, "/proc");
    for (struct dirent *entry; (entry = readdir(directory));)
        if (atoi(entry->d_name) > 2) fcntl(atoi(entry->d_name), F_SETFD, FD_CLOEXEC);
    closedir(directory);
}

static int run_retry(const char *writable, char **command) {
    lower_limit(RLIMIT_CORE, 0); /* the failed run has already left any core file */
    close_inherited_files();
    enter_sandbox(writable, 1);
    pid_t parent = getpid(), child = fork();
    if (!child) {
        die_with_parent(parent);
        execute_command(command);
    }
    int status = wait_for_child(child, NULL);
    if (status < 0) exit_by_signal(-status);
    return !status && sandbox.has_denied ? SANDBOX_FAILURE : status;
}

/* `argv` starts at DIRECTORY. */
static int run_trial(char **argv) {
    enter_sandbox(argv[0], 0);
    double start_time = read_wall_seconds();
    pid_t child = fork();
    if (!child) {
        dup2(atoi(argv[1]), 0);
        dup2(atoi(argv[2]), 1);
        lower_limit(RLIMIT_DATA, strtoull(argv[3], NULL, 10));
        lower_limit(RLIMIT_FSIZE, strtoull(argv[4], NULL, 10));
        lower_limit(RLIMIT_CPU, strtoull(argv[5], NULL, 10));
        lower_limit(RLIMIT_CORE, 0);
        execute_command(argv + 6);
    }
    struct rusage usage;
    int status = wait_for_child(child, &usage);
    double cpu_seconds = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec +
                         (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
    printf("%d %.6f %.6f\n", status, read_wall_seconds() - start_time, cpu_seconds);
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 2 && !strcmp(argv[1], "-C")) {
        if (chdir(argv[2])) {
            perror(argv[2]);
            return 126;
        }
        argc -= 2;
        argv += 2;
    }
    if (argc > 8 && !strcmp(argv[1], "trial")) return run_trial(argv + 2);
    if (argc < 4) return 2;
    die_with_parent(atoi(argv[2]));
    if (!strcmp(argv[1], "serve")) execute_command(argv + 3);
    return argc > 4 && !strcmp(argv[1], "retry") ? run_retry(argv[3], argv + 4) : 2;
}
