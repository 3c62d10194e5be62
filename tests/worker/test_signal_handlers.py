"""Signal handlers of other code in the worker, such as a JVM's, keep working during a call."""

import subprocess
import sys

# As a JVM does, this library's thread faults on purpose, and its handler needs the context.
LIBRARY_SOURCE = """
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
static char *page;
static int handled_count;
static void on_fault(int signal_number, siginfo_t *info, void *context) {
    if (info->si_addr != page || !context) __builtin_abort();
    handled_count++;
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
}
static void *trigger_fault(void *unused) {
    mprotect(page, 4096, PROT_NONE);
    *(volatile char *)page = 1;
    return 0;
}
__attribute__((constructor)) static void install_handler(void) {
    page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
}
int fault_on_another_thread(void) {
    pthread_t thread;
    pthread_create(&thread, 0, trigger_fault, 0);
    pthread_join(thread, 0);
    return handled_count;
}
"""
SCRIPT = """
import sys
import iodc_spark as iodc
source = '''int fault_on_another_thread(void);
int f(int x) { int count = fault_on_another_thread(); return x ? count : *(volatile int *)8; }'''
kernel = iodc.kernel(source=source, function="f", libraries=[sys.argv[1]])
print(kernel.run({"x": [1, 1, 1]}, "x").to_pylist())
try:
    kernel.run({"x": [1, 1, 0]}, "x")
except iodc.RecordError as error:
    print(error)
"""


def test_another_threads_fault_reaches_its_handler_with_the_context(tmp_path):
    library_path = tmp_path / "libfaults.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library_path]
    subprocess.run(command, input=LIBRARY_SOURCE.encode(), check=True)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, library_path], text=True)
    results, error = output.splitlines()
    assert results == "[1, 2, 3]"
    assert "crashed with SIGSEGV" in error
    assert error.endswith("on row 2.")
