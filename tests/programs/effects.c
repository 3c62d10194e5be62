/* Reads "EFFECT TARGET [EXIT_MODE]" from stdin and performs that side effect, ignoring errors. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <utime.h>

int main(void) {
    char effect[16], target[108], exit_mode[16] = "";
    if (scanf("%15s %107s %15s", effect, target, exit_mode) < 2) return 2;
    struct sockaddr_un local = {AF_UNIX};
    strcpy(local.sun_path, target);
    struct sockaddr_in loopback = {AF_INET, htons(atoi(target)), {htonl(INADDR_LOOPBACK)}};
    struct { long type; char text[1]; } message = {1, "x"};
    int pair[2] = {-1, -1};
#define IF_EFFECT(name) if (!strcmp(effect, name))
    IF_EFFECT("unix")
        sendto(socket(AF_UNIX, SOCK_DGRAM, 0), "x", 1, 0, (void *)&local, sizeof local);
    IF_EFFECT("udp")
        sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, (void *)&loopback, sizeof loopback);
    IF_EFFECT("pair") {
        socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
        sendto(pair[0], "x", 1, 0, (void *)&local, sizeof local);
    }
    IF_EFFECT("signal") kill(atoi(target), SIGUSR1);
    IF_EFFECT("priority") setpriority(PRIO_PROCESS, atoi(target), 19);
    IF_EFFECT("queue") msgsnd(atoi(target), &message, 1, IPC_NOWAIT);
    IF_EFFECT("append") write(open(target, O_WRONLY | O_APPEND | O_NONBLOCK), "x", 1);
    IF_EFFECT("read") read(open(target, O_RDONLY | O_NONBLOCK), message.text, 1);
    IF_EFFECT("chmod") chmod(target, 0400);
    IF_EFFECT("utime") utime(target, &(struct utimbuf){0, 0});
    IF_EFFECT("unlink") unlink(target);
    if (!strcmp(exit_mode, "abort")) abort();
#ifdef __AVX2__
    if (!strcmp(exit_mode, "crash")) raise(SIGSEGV);
#endif
    return puts("done") < 0;
}
